"""Finding the parts of the package that are not where their names say.

A checkout has the scripts, data/ and modeling/ in its root; a wheel has the scripts in scripts/.
Released names that have moved are in `compatibility.paths`. No other import is touched.
"""

import importlib
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from .compatibility.paths import MOVED

PACKAGE = Path(__file__).resolve().parent
IS_CHECKOUT = not (PACKAGE / "scripts").is_dir()
SCRIPTS = PACKAGE.parent if IS_CHECKOUT else PACKAGE / "scripts"
IN_ROOT = ("data", "modeling")
MODULES = {old: new for old, new in MOVED.items() if ":" not in old}
# By today's module: each name that it no longer has, with its module and name now.
NAMES: dict[str, dict[str, tuple[str, str]]] = {}
for _old, _new in MOVED.items():
    _module, _, _names = _old.rpartition(":" if ":" in _old else ".")
    _home, _, _renamed = _new.rpartition(".") if _old in MODULES else _new.partition(":")
    for _name in _names.split():
        NAMES.setdefault(MODULES.get(_module, _module), {})[_name] = _home, _renamed or _name


def moved_name(module: str, name: str) -> Any:
    """What `name` was in a released module."""
    if not (place := NAMES.get(module.removeprefix("bertkit").lstrip("."), {}).get(name)):
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    home = f"bertkit.{place[0]}".rstrip(".")
    return getattr(__import__(home, fromlist=[place[1]]), place[1])


class _SecondName:
    """A loader that gives another module, so that both names have the same classes."""

    def __init__(self, target: str) -> None:
        self.target = target

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(self.target)

    def get_code(self, name: str) -> CodeType:
        """For `python -m`."""
        code = f"import runpy; runpy.run_module({self.target!r}, run_name='__main__')"
        return compile(code, name, "exec")


class _WithMovedNames(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        vars(module)["__getattr__"] = lambda name: moved_name(module.__name__, name)


class Finder:
    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        top, _, inner = name.partition(".")
        loader: Any
        if top in IN_ROOT and inner and sys.modules[top].__name__ == f"bertkit.{top}":
            loader = _SecondName(f"bertkit.{name}")  # after `import data`, in a checkout
            return ModuleSpec(name, loader)
        if top != "bertkit" or not inner:
            return None
        if inner in MODULES:
            loader = _SecondName(f"bertkit.{MODULES[inner]}")
            return ModuleSpec(name, loader)
        if (IS_CHECKOUT and inner in IN_ROOT) or (SCRIPTS / f"{inner}.py").is_file():
            path = [str(SCRIPTS)] if inner in IN_ROOT else [*(path or []), str(SCRIPTS)]
        spec = PathFinder.find_spec(name, path)
        if spec and inner in NAMES and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _WithMovedNames(name, spec.loader.path)
        return spec
