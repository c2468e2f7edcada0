"""Pictures with users' text in them, as PNG. That text is never taken for a formula."""

import io
import unicodedata
from collections.abc import Sequence

import numpy as np
from matplotlib import colors, font_manager, ft2font
from matplotlib.figure import Figure

DPI = 100
SOFTWARE = "bertkit"
ROW_PIXELS = 13  # of a labelled row or column


def is_ours(start: bytes) -> bool:
    return f"Software\0{SOFTWARE}".encode() in start


def _png(figure: Figure) -> bytes:
    figure.savefig(
        image := io.BytesIO(),
        format="png",
        dpi=DPI,
        metadata={"Software": SOFTWARE},
        bbox_inches="tight",
    )
    return image.getvalue()


def _labels(texts: Sequence[str], longest: int = 32) -> list[str]:
    """A character that the font lacks is given as its code, and not as an empty box."""
    known = ft2font.FT2Font(font_manager.findfont(font_manager.FontProperties())).get_charmap()
    cut = (unicodedata.normalize("NFC", t[:longest]) + "…" * (len(t) > longest) for t in texts)
    return [
        "".join(c if ord(c) in known else f"<{ord(c):X}>" for c in t)[: 2 * longest] for t in cut
    ]


def panel_pixels(rows: int) -> int:
    return max(rows * ROW_PIXELS, 130) + 12


def attention(
    probabilities: np.ndarray, tokens: Sequence[str], layers: Sequence[int], heads: Sequence[int]
) -> bytes:
    """[layers, heads, tokens, tokens] → a row of panels for each of `layers`."""
    side, labels = panel_pixels(len(tokens)) / DPI, _labels(tokens)
    figure = Figure(figsize=(side * len(heads), side * len(layers)))
    edges = {"left": 0, "right": 1, "bottom": 0, "top": 1, "wspace": 0.07, "hspace": 0.07}
    grid = figure.subplots(len(layers), len(heads), squeeze=False, gridspec_kw=edges)
    places, text = range(len(tokens)), {"fontsize": 8, "parse_math": False}
    for (row, column), axes in np.ndenumerate(grid):
        shown = probabilities[layers[row], heads[column]]
        image = axes.imshow(shown, cmap="Blues", norm=colors.PowerNorm(0.5, 0, 1))
        axes.set(xticks=[], yticks=[])
        if column == 0:
            axes.set_yticks(places, labels, **text)
            axes.set_ylabel(f"Layer {layers[row] + 1}", fontweight="bold")
        if row == 0:
            axes.set_title(f"Head {heads[column] + 1}", fontsize=10, fontweight="bold")
        if row == len(layers) - 1:
            axes.set_xticks(places, labels, rotation=90, **text)
    bar = figure.add_axes(
        (
            1 + 0.1 / side / len(heads),
            1 - 0.95 / len(layers),
            0.12 / side / len(heads),
            0.95 / len(layers),
        )
    )
    figure.colorbar(
        image, bar, ticks=[0, 0.1, 0.25, 0.5, 1], label="From a row's token\nto a column's"
    )
    return _png(figure)
