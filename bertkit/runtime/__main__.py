"""Runs an exported model on text, and prints one line of JSON for each input.

    bertkit-runtime sst-2-onnx "A lovely film." "Two hours that I want back."
    bertkit-runtime squad-onnx < questions.txt
    bertkit-runtime sst-2-onnx --input_file=reviews.csv --output_file=scored.csv
    bertkit-runtime serve sst-2-onnx squad-onnx

The inputs are the arguments after the export's folder. Without any, they are the lines of standard
input, in UTF-8. An input is text, with ||| between its parts, or a JSON object whose keys are the
model's input names.

With --input_file and --output_file, a file of any size is scored row by row. If the job is
interrupted, run it again to continue. It also takes --text_column, --text_pair_column, --encoding
and --quotes=false. `bertkit-runtime serve --help` describes the HTTP server.
"""

# bertkit's commands also print and exit through this module, so it must import quickly.
import contextlib
import errno
import functools
import os
import signal
import sys
from collections.abc import Callable, Iterator, Sequence

from . import load
from .errors import UsageError


def show(text: str) -> None:
    """Prints a result. Exits quietly if the pipe is closed, as `head` closes it."""
    try:
        print(text, flush=True)
    except BrokenPipeError:
        sys.exit(0)


def discard_output() -> None:
    """Discards all further standard output, including what is still in the buffer."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def exit_quietly_on_sigterm() -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))


def _explain(error: Exception) -> str | None:
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return f"The disk is full ({error}). Free some space, and rerun the command."
    return str(error) if isinstance(error, UsageError | OSError) else None


@contextlib.contextmanager
def without_tracebacks(explain: Callable[[Exception], str | None] = _explain) -> Iterator[None]:
    """Exits quietly on Ctrl-C, and with one line for an error that `explain` recognizes."""
    try:
        yield
    except KeyboardInterrupt as stop:
        sys.exit(128 + getattr(stop, "number", signal.SIGINT))
    except Exception as error:
        if isinstance(error.__cause__, KeyboardInterrupt):  # during an extension module's import
            sys.exit(128 + signal.SIGINT)
        if (message := explain(error)) is None:
            raise
        print(f"Error: {message}", file=sys.stderr)
        sys.exit(1)
    finally:
        try:
            print(end="", flush=True)
        except OSError:  # Python would flush again at exit, and print that error
            discard_output()


def _predict(folder: str, texts: Sequence[str]) -> None:
    from . import lines

    predictor = load(folder)
    rows = lines.read(predictor, texts)
    size = 1 if not texts and sys.stdin.isatty() else lines.LINES_AT_ONCE
    hint = functools.partial(lines.separator_hint, predictor)
    for answer in lines.answers(predictor, rows, size, hint):
        show(answer)


def _score_file(folder: str, flags: Sequence[str]) -> None:
    import argparse

    from . import bulk

    parser = argparse.ArgumentParser("bertkit-runtime MODEL", argument_default=argparse.SUPPRESS)
    for name in ("input_file", "output_file", "text_column", "text_pair_column", "encoding"):
        parser.add_argument(f"--{name}", required=name.endswith("file"))
    parser.add_argument("--quotes", choices=["true", "false"], default=None)
    given = vars(parser.parse_args(flags))
    bulk.require_paths(given["input_file"], given["output_file"])
    bulk.score_file(
        load(folder), **given | {"quotes": given["quotes"] and given["quotes"] == "true"}
    )


def main() -> None:
    folder, *texts = sys.argv[1:] or ["--help"]
    with without_tracebacks():
        if folder.startswith("-"):
            show(__doc__)
            sys.exit(0 if folder in ("-h", "--help") else 1)
        if folder == "serve":
            from .server import command

            command.main(texts)
        elif any(text.startswith(("--input_file", "--output_file")) for text in texts):
            _score_file(folder, texts)
        else:
            _predict(folder, texts)


if __name__ == "__main__":
    main()
