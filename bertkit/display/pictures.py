"""Draws attention maps and confusion matrices as PNG. Labels are never parsed as formulas."""

import io
import unicodedata
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:  # matplotlib is slow to import, and prediction does not need it
    from matplotlib.figure import Figure

DPI = 100
SOFTWARE = "bertkit"
ROW_PIXELS = 13  # the size of a labelled row or column
MOST_CLASSES = 100


def is_ours(start: bytes) -> bool:
    """Whether the first bytes of a file are those of a PNG that bertkit drew."""
    return f"Software\0{SOFTWARE}".encode() in start


def _png(figure: "Figure") -> bytes:
    image = io.BytesIO()
    metadata = {"Software": SOFTWARE}
    figure.savefig(image, format="png", dpi=DPI, metadata=metadata, bbox_inches="tight")
    return image.getvalue()


def _labels(texts: Sequence[str], longest: int = 32) -> list[str]:
    """Shortens texts, and writes the code point of any character that the font cannot draw."""
    from matplotlib import font_manager, ft2font

    glyphs = ft2font.FT2Font(font_manager.findfont(font_manager.FontProperties())).get_charmap()
    labels = []
    for text in texts:
        short = unicodedata.normalize("NFC", text[:longest]) + ("…" if len(text) > longest else "")
        drawable = "".join(char if ord(char) in glyphs else f"<{ord(char):X}>" for char in short)
        labels.append(drawable[: 2 * longest])
    return labels


def panel_pixels(rows: int) -> int:
    return max(rows * ROW_PIXELS, 130) + 12


def attention(
    probabilities: np.ndarray, tokens: Sequence[str], layers: Sequence[int], heads: Sequence[int]
) -> bytes:
    """Draws [layers, heads, tokens, tokens] probabilities, with a row of panels for each layer."""
    from matplotlib import colors
    from matplotlib.figure import Figure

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
    width, height = 0.12 / side / len(heads), 0.95 / len(layers)
    bar = figure.add_axes((1 + 0.1 / side / len(heads), 1 - height, width, height))
    label = "Attention from the row's\ntoken to the column's"
    figure.colorbar(image, bar, ticks=[0, 0.1, 0.25, 0.5, 1], label=label)
    return _png(figure)


def confusions(matrix: np.ndarray, names: Sequence[str]) -> bytes:
    """Draws [gold, predicted] counts. A cell is shaded by its share of the row, errors in red."""
    from matplotlib.figure import Figure

    shares = matrix / np.maximum(matrix.sum(1, keepdims=True), 1)
    mistakes = matrix.sum(0) + matrix.sum(1) - 2 * np.diag(matrix)
    kept = np.sort(np.argsort(-mistakes, kind="stable")[:MOST_CLASSES])
    title = ""
    if len(kept) < len(names):
        title = f"The {len(kept)} most confused of {len(names):,} classes"
    matrix, shares, count = matrix[np.ix_(kept, kept)], shares[np.ix_(kept, kept)], len(kept)
    # The square root keeps rare errors visible.
    strength = np.sqrt(shares)[:, :, None]
    ink = np.where(np.eye(count, dtype=bool)[:, :, None], [0.1, 0.3, 0.6], [0.75, 0.1, 0.1])

    cell = max(ROW_PIXELS + 3, 5 * len(str(matrix.max())) + 4, min(320 // count, 70))
    figure = Figure(figsize=(cell * count / DPI,) * 2)
    axes = figure.add_axes((0, 0, 1, 1))
    axes.imshow(1 - strength * (1 - ink))
    labels, text = _labels([names[index] for index in kept], 48), {"parse_math": False}
    axes.set_xticks(range(count), labels, rotation=90, fontsize=8, **text)
    axes.set_yticks(range(count), labels, fontsize=8, **text)
    axes.set(xlabel="Predicted", ylabel="Gold", title=title)
    for row, column in np.argwhere(matrix):
        colour = "white" if shares[row, column] > 0.4 else "black"
        style = {"ha": "center", "va": "center", "size": 6 if cell < 30 else 9, "color": colour}
        axes.text(column, row, str(matrix[row, column]), style, in_layout=False)
    for line in np.arange(5, count, 5) - 0.5:  # grid lines guide the eye to the labels
        axes.axhline(line, color="0.85", linewidth=0.5)
        axes.axvline(line, color="0.85", linewidth=0.5)
    return _png(figure)
