"""A file of names for labels that the data gives as numbers."""

import re
import unicodedata
from collections.abc import Callable, Sequence

from ..errors import DataError
from ..io import files


def read(path: str | None, encoding: str = "utf-8") -> tuple[str, ...]:
    """Label 0 is on the first line. With no file there are no names."""
    if not path:
        return ()
    names = [
        unicodedata.normalize("NFC", line.strip()) for line in files.read_lines(path, encoding)
    ]
    while names and not names[-1]:
        names.pop()
    lines: dict[str, int] = {}
    for line, name in enumerate(names, 1):
        first = lines.setdefault(name.casefold(), line)
        if not name or first != line or re.match(r"\d+ ?[\t,;:]\s*\D|.*\t", name):
            cause = (
                "is empty"
                if not name
                else f"repeats line {first}"
                if first != line
                else "has two columns"
            )
            raise DataError(
                f"{path}, line {line}: it {cause}. Give each label's name alone on a line, "
                "label 0 first."
            )
    if len(names) < 2:
        raise DataError(
            f"{path} names under two labels. Give each one's name on a line of its own."
        )
    return tuple(names)


def namer(names: Sequence[str]) -> Callable[[str], str | None]:
    """A function from a label, by its number or in any case, to its name."""
    known = {str(number): name for number, name in enumerate(names)}
    known |= {name.casefold(): name for name in names if not name.isdigit()}
    return lambda label: known.get(label.casefold())
