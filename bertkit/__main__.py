"""The `bertkit` command: `bertkit run_squad …` is `python run_squad.py …`."""

import importlib
import sys
from types import ModuleType

from . import __version__

COMMANDS = {
    "create_vocab": "learn a WordPiece vocabulary",
    "create_pretraining_data": "turn text into pre-training records",
    "run_pretraining": "pre-train on masked LM and next-sentence prediction",
    "run_classifier": "classify or score texts and pairs: GLUE, or your own table",
    "run_squad": "answer questions",
    "run_ner": "find named entities",
    "run_swag": "choose among endings",
    "run_embedding": "give each text one vector, for search",
    "sweep": "run one of those over learning rates, seeds and checkpoints",
    "extract_features": "write each token's vectors, or each line's",
    "predict": "give a model text, and print its answers as JSON Lines",
    "export": "write a model for ONNX Runtime or LiteRT, in float32 or int8",
    "inspect": "show records as the model sees them, or draw a text's attention",
}
# The others are scripts.
IN_PACKAGE = {"predict": "cli.predict", "export": "cli.export", "inspect": "cli.inspection"}


def script(name: str) -> ModuleType:
    return importlib.import_module(f"bertkit.{IN_PACKAGE.get(name, name)}")


def main() -> None:
    name, *arguments = sys.argv[1:] or ["--help"]
    command = name.removesuffix(".py").replace("-", "_")
    if command in COMMANDS:
        script(command).main(arguments)
    elif name == "--version":
        print(__version__)
    elif name in ("-h", "--help", "help"):
        print("Usage: bertkit COMMAND [flags]. `bertkit COMMAND --help` lists a command's flags.\n")
        print("\n".join(f"  {command:25}{about}" for command, about in COMMANDS.items()))
    else:
        sys.exit(f"Error: there is no command {name!r}. Choose from {', '.join(COMMANDS)}.")


if __name__ == "__main__":
    main()
