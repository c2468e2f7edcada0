"""HTML tables and pictures for a notebook. All text is escaped."""

import base64
import html
from collections.abc import Sequence

from ..runtime.notebook import PLAIN
from ..runtime.notebook import paragraph as paragraph
from .reporting import as_cell


def table(rows: Sequence[Sequence[object]]) -> str:
    """Returns an HTML table. The first row is the header."""

    def line(row: Sequence[object], tag: str) -> str:
        start = f'<{tag} style="text-align: left; padding: 0.2em 0.8em">'
        cells = "".join(f"{start}{html.escape(as_cell(value))}</{tag}>" for value in row)
        return f"<tr>{cells}</tr>"

    body = "".join(line(row, "td") for row in rows[1:])
    return f"<table {PLAIN}><thead>{line(rows[0], 'th')}</thead><tbody>{body}</tbody></table>"


def picture(png: bytes, description: str) -> str:
    source = f"data:image/png;base64,{base64.b64encode(png).decode()}"
    return f'<img src="{source}" alt="{html.escape(description)}" style="max-width: 100%">'
