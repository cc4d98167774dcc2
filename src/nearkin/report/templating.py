"""The Jinja environment that every page is made with."""

from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined, pass_context
from jinja2.runtime import Context

from nearkin import __version__
from nearkin._utils.display import printable, shorten


@cache
def templates() -> Environment:
    """Return the environment, which escapes all text.

    The filter ``text`` needs a ``privacy`` in the context. The macros of ``grid.html`` need none.
    """
    environment = Environment(
        loader=PackageLoader("nearkin.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["text"] = _text
    environment.globals.update(version=__version__)
    return environment


@pass_context
def _text(context: Context, value: object, longest: int = 600) -> str:
    """Return a value as a page shows it. Addresses are hidden before a cut can disguise them."""
    return shorten(context["privacy"].text(printable(value)), longest)
