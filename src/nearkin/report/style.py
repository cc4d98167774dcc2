"""What the plots share: colours, axes, and labels that show a user's text as it is."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter

from nearkin._utils.display import shorten

BLUE, ORANGE, GREY, INK = "#1f6aa5", "#c8551b", "#8a939b", "#1d252c"

_LONGEST_LABEL = 28
_label_filter: ContextVar[Callable[[str], str]] = ContextVar("label_filter", default=str)


def axes(ax: Axes | None) -> Axes:
    """Return ``ax``, or the axes of a new pyplot figure, without the top and right lines."""
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def label(value: object, longest: int = _LONGEST_LABEL) -> str:
    r"""Return a user's value as a label that matplotlib will not read as mathematics.

    >>> print(label("$5 to $10"))
    \$5 to \$10
    """
    return shorten(_label_filter.get()(str(value)), longest).replace("$", r"\$")


@contextmanager
def filtering_labels(hide: Callable[[str], str]) -> Iterator[None]:
    """Inside the block, pass each label through ``hide`` before a cut can disguise what it says."""
    token = _label_filter.set(hide)
    try:
        yield
    finally:
        _label_filter.reset(token)


def plain_numbers() -> FuncFormatter:
    """Return a tick formatter that writes 250,000 with no offset or exponent."""
    return FuncFormatter(lambda value, _: f"{value:,.10g}")
