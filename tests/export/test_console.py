"""Ctrl-C, a closed pipe and a full disk print no traceback, from either command."""

import os
import signal
import subprocess
import sys

import pytest
from helpers import ROOT, run

HELP = [
    ["-m", "bertkit", "--help"],
    ["-m", "bertkit", "export", "--help"],
    ["run_classifier.py", "--help"],
    ["-m", "bertkit.runtime", "--help"],
]
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="It needs /dev/full and signals.")


def started(words, **streams):
    env = {name: value for name, value in os.environ.items() if name != "PYTHONUNBUFFERED"}
    # A job in the background inherits SIGINT as ignored.
    streams["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    words = [sys.executable, *words]
    return subprocess.Popen(words, stderr=subprocess.PIPE, text=True, cwd=ROOT, env=env, **streams)


def require_quiet_ends(words):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer) as closed, started(words, stdout=closed) as process:
        assert (process.stderr.read(), process.wait()) == ("", 0)
    with open("/dev/full", "w") as full, started(words, stdout=full) as process:
        (message,) = process.stderr.read().splitlines()
        assert message.startswith("Error: The disk is full") and process.wait() == 1


@pytest.mark.parametrize("words", HELP, ids=" ".join)
def test_help_into_a_closed_pipe_or_a_full_disk(words):
    require_quiet_ends(words)


@pytest.mark.parametrize(
    "module, words", [("bertkit", []), ("bertkit", ["export"]), ("bertkit.runtime", [])]
)
def test_ctrl_c_during_help(module, words):
    code = (
        "import builtins, runpy, signal\n"
        "builtins.print = lambda *text, **_: text and signal.raise_signal(signal.SIGINT)\n"
        f"runpy.run_module({module!r}, run_name='__main__')"
    )
    with started(["-c", code, *words, "--help"]) as process:
        assert (process.stderr.read(), process.wait()) == ("", 130)


@pytest.mark.slow
def test_the_runtimes_command(trained, tmp_path):
    run("export", str(trained("classifier")), format="onnx", output_dir=tmp_path)
    words = ["-m", "bertkit.runtime", tmp_path]
    require_quiet_ends([*words, "A text."])
    with started(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdin.write("a\n" * 512)
        process.stdin.flush()
        assert "label" in process.stdout.readline()
        process.send_signal(signal.SIGINT)
        assert (process.communicate()[1], process.returncode) == ("", 130)
