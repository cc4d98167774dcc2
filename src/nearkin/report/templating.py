"""The Jinja environment that every page is made with."""

import re
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined, pass_context
from jinja2.runtime import Context
from markupsafe import Markup

from nearkin import __version__
from nearkin._utils.display import printable, shorten
from nearkin._utils.errors import counted

_BETWEEN_WORDS = re.compile(r"(?<=_)|(?<=[a-z])(?=[A-Z])")
_LONG_WORD = 13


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
    environment.filters.update(text=_text, wrappable=_wrappable, counted=counted)
    environment.globals.update(version=__version__)
    return environment


def _wrappable(text: str) -> Markup | str:
    """Let a long name such as ``YearsAtCompany`` or ``Very_Good`` wrap between its words."""
    return Markup("<wbr>").join(_BETWEEN_WORDS.split(text)) if len(text) > _LONG_WORD else text


@pass_context
def _text(context: Context, value: object, longest: int = 600) -> str:
    """Return a value as a page shows it. Addresses are hidden before a cut can disguise them."""
    text = ", ".join(map(printable, value)) if isinstance(value, list) else printable(value)
    return shorten(context["privacy"].text(text), longest)
