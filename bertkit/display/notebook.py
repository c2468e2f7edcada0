"""Tables and pictures for a notebook. What it is given is shown as text, never as markup."""

import base64
import html
from collections.abc import Sequence

from ..runtime.notebook import PLAIN
from ..runtime.notebook import paragraph as paragraph
from .reporting import as_cell


def table(rows: Sequence[Sequence[object]]) -> str:
    """The first row is the header."""

    def line(row: Sequence[object], tag: str) -> str:
        start = f'<{tag} style="text-align: left; padding: 0.2em 0.8em">'
        return f"<tr>{''.join(f'{start}{html.escape(as_cell(c))}</{tag}>' for c in row)}</tr>"

    body = "".join(line(row, "td") for row in rows[1:])
    return f"<table {PLAIN}><thead>{line(rows[0], 'th')}</thead><tbody>{body}</tbody></table>"


def picture(png: bytes, shows: str) -> str:
    source = f"data:image/png;base64,{base64.b64encode(png).decode()}"
    return f'<img src="{source}" alt="{html.escape(shows)}" style="max-width: 100%">'
