"""Reading --label_names_file, which names the labels that a data set gives as numbers."""

import re
import unicodedata
from collections.abc import Callable, Sequence

from ..errors import DataError
from ..io import files

TWO_COLUMNS = re.compile(r"\d+ ?[\t,;:]\s*\D|.*\t")
FIX = "Write one label name per line, starting with label 0."


def read(path: str | None, encoding: str = "utf-8") -> tuple[str, ...]:
    """Returns the names, starting with label 0, or () if there is no file."""
    if not path:
        return ()
    lines = files.read_lines(path, encoding)
    names = [unicodedata.normalize("NFC", line.strip()) for line in lines]
    while names and not names[-1]:
        names.pop()
    first_lines: dict[str, int] = {}
    for line, name in enumerate(names, 1):
        first_line = first_lines.setdefault(name.casefold(), line)
        if not name:
            raise DataError(f"{path}, line {line}: the line is empty. {FIX}")
        if first_line != line:
            raise DataError(f"{path}, line {line}: the name repeats line {first_line}. {FIX}")
        if TWO_COLUMNS.match(name):
            raise DataError(f"{path}, line {line}: the line has two columns. {FIX}")
    if len(names) < 2:
        raise DataError(f"{path} names fewer than two labels. {FIX}")
    return tuple(names)


def namer(names: Sequence[str]) -> Callable[[str], str | None]:
    """Returns a function that looks up a label's name by its number, or by its name in any case."""
    lookup = {str(number): name for number, name in enumerate(names)}
    lookup |= {name.casefold(): name for name in names if not name.isdigit()}
    return lambda label: lookup.get(label.casefold())
