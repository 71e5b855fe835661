"""What the figures share. Users' names pass through here, so that they stay text."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.ticker import LogFormatter

from minrisk.runtime.arrays import Array
from minrisk.runtime.warning import FILTERS_LOCK

Item = TypeVar("Item")
# A colour-blind-safe palette, as far as ten colours can be.
COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00"]
COLOURS += ["#56b4e9", "#7b4f9d", "#8c6d31", "#b5bd00", "#333333"]
BLUE, RED, GREY = COLOURS[0], COLOURS[1], "#7a828c"
MAX_LABEL_LENGTH, MAX_POINTS = 36, 1500
LEGEND_ABOVE: dict[str, Any] = {"loc": "lower center", "bbox_to_anchor": (0.5, 1), "ncols": 3}


def axes(ax: Axes | None, size: tuple[float, float] | None = None) -> Axes:
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(figsize=size, layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def colours(count: int) -> list[Any]:
    if count <= len(COLOURS):
        return COLOURS[:count]
    return list(colormaps["turbo"](np.linspace(0.05, 0.95, count)))


def printable(name: object, limit: int = MAX_LABEL_LENGTH) -> str:
    """On one line, and shortened in the middle, since names often differ only at their ends."""
    text = "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(name))
    return text if len(text) <= limit else f"{text[: limit - 13]}…{text[-12:]}"


def label(ax: Axes, x: object = "", y: object = "") -> Axes:
    ax.set_xlabel(printable(x, 60), parse_math=False)
    ax.set_ylabel(printable(y, 48), parse_math=False)
    return ax


def name_ticks(axis: Any, names: Iterable[object], rotation: float = 0) -> None:
    texts = list(map(printable, names))
    style = {"rotation": rotation, "ha": "right"} if rotation else {}
    with FILTERS_LOCK:
        axis.set_ticks(range(len(texts)), texts, parse_math=False, **style)


def name_rows(ax: Axes, names: Iterable[object]) -> None:
    """From the top down."""
    name_ticks(ax.yaxis, names)
    ax.yaxis.set_inverted(True)


def legend(ax: Axes, handles: Sequence[Any], names: Iterable[object], **options: Any) -> None:
    """Matplotlib would hide a name that starts with "_", and read one with "$" as a formula."""
    box = ax.legend(handles, ["?"] * len(handles), frameon=False, **options)
    for text, name in zip(box.get_texts(), names, strict=True):
        text.set(text=printable(name), parse_math=False)


def legend_beside(ax: Axes, handles: Sequence[Any], names: Iterable[object]) -> None:
    columns = 1 + (len(handles) - 1) // 15
    legend(ax, handles, names, loc="center left", bbox_to_anchor=(1, 0.5), ncols=columns)


def plot_series(ax: Axes, series: Mapping[str, Array], **style: Any) -> None:
    """A line for each series against 1, 2, 3 and so on, with a legend if they have names."""
    lines = [
        ax.plot(np.arange(1, len(values) + 1), values, color=colour, **style)[0]
        for values, colour in zip(series.values(), colours(len(series)), strict=True)
    ]
    ax.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    if any(series):
        legend(ax, lines, series)


def log_y(ax: Axes) -> None:
    """A logarithmic axis that reads 2000, and not 2×10³, where its range is short."""
    ax.set_yscale("log")
    low, high = ax.get_ylim()
    if low >= 1 and high < 100 * low:
        ax.yaxis.set_major_formatter(LogFormatter())
        ax.yaxis.set_minor_formatter(LogFormatter(minor_thresholds=(2, 0.4)))


def format_dates(ax: Axes, values: Array) -> None:
    if values.dtype.kind == "M":
        ax.xaxis.set_major_locator(locator := AutoDateLocator(minticks=3, maxticks=7))
        ax.xaxis.set_major_formatter(ConciseDateFormatter(locator, show_offset=False))


def by_name(given: Item | Mapping[str, Item]) -> Mapping[str, Item]:
    return given if isinstance(given, Mapping) else {"": given}


def sample_rows(count: int) -> Array:
    return np.sort(np.random.default_rng(0).permutation(count)[:MAX_POINTS])
