"""HTML for a notebook. Whatever it is given is shown as text, and never as markup."""

import base64
import html
from collections.abc import Iterable, Sequence

from .reporting import as_cell

PLAIN = 'class="tex2jax_ignore mathjax_ignore"'  # or a notebook reads $5 or $6 as a formula
FOR, AGAINST = "0, 114, 178", "213, 94, 0"  # which the colour-blind can tell apart too


def paragraph(text: str) -> str:
    return f"<p {PLAIN}>{html.escape(text)}</p>"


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


def shaded(parts: Iterable[tuple[str, float]]) -> str:
    """Each part of a text has a strength from -1 to 1."""
    spans = (
        f'<span style="background: rgba({FOR if share > 0 else AGAINST}, {0.6 * abs(share):.2f})">'
        f"{html.escape(text)}</span>"
        for text, share in parts
    )
    return f'<p {PLAIN} style="white-space: pre-wrap; line-height: 1.8">{"".join(spans)}</p>'
