"""Aliases of `display`, until their last users are converted."""

from nearkin._utils.display import DisplayTable as Grid
from nearkin._utils.display import page_html, page_text
from nearkin._utils.display import printable as show

__all__ = ["Grid", "page_html", "page_text", "show"]
