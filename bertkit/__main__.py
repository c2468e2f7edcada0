"""The `bertkit` command: `bertkit run_squad …` is the same as `python run_squad.py …`."""

import importlib
import sys
from types import ModuleType

from . import SCRIPTS, __version__
from .runtime.process import show, without_tracebacks

IN_PACKAGE = {
    name: f"cli.{name}"
    for name in ("predict", "evaluate", "audit", "suggest", "search", "export", "shrink", "serve")
}
IN_PACKAGE["inspect"] = "cli.inspection"
TASKS = sorted(path.stem for path in SCRIPTS.glob("run_*.py"))
COMMANDS = [
    "create_vocab",
    "create_pretraining_data",
    *TASKS,
    "sweep",
    "extract_features",
    *IN_PACKAGE,
]


def script(name: str) -> ModuleType:
    return importlib.import_module(f"bertkit.{IN_PACKAGE.get(name, name)}")


@without_tracebacks()
def main() -> None:
    name, *arguments = sys.argv[1:] or ["--help"]
    command = name.removesuffix(".py").replace("-", "_")
    if command in COMMANDS:
        script(command).main(arguments)
    elif name == "--version":
        show(__version__)
    elif name in ("-h", "--help", "help"):
        show("Usage: bertkit COMMAND [flags]. `bertkit COMMAND --help` lists a command's flags.\n")
        for command in COMMANDS:
            summary, _, _ = (script(command).__doc__ or "").partition("\n")
            show(f"  {command}\n      {summary}")
    else:
        sys.exit(f"Error: there is no command {name!r}. Choose from {', '.join(COMMANDS)}.")


if __name__ == "__main__":
    main()
