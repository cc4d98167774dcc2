"""Read a file of cases as the training file was read, as far as that suits it.

Words for a missing value hold for any file. The options that describe a file's make, such as
``--skip``, would lose rows of a file that was saved differently, so they are used only for a file
that needs them.
"""

from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any, NamedTuple

from nearkin._utils.errors import quietly
from nearkin.files.header_detection import notice
from nearkin.files.options import ReadOptions
from nearkin.table.parsing import fold

if TYPE_CHECKING:
    from nearkin.files.reading import TableFile

_LAYOUT = ("separator", "skip", "header", "names")


def to_remember(options: ReadOptions) -> dict[str, Any]:
    """Return the options that were given, as plain values for a model file."""
    return {name: value for name, value in asdict(options).items() if value not in (None, ())}


class TrainingFile(NamedTuple):
    """What a model knows of the file that it was fitted on.

    Attributes
    ----------
    options : mapping
        As `to_remember` gave them.
    columns : collection of str
        The columns that the model needs.
    levels : mapping
        By column, the levels that would otherwise be taken for missing values, such as ``NA``.
    """

    options: Mapping[str, Any]
    columns: Collection[str]
    levels: Mapping[str, Collection[str]]

    def with_gaps(self, given: ReadOptions) -> ReadOptions:
        """Add the training file's words for a missing value to the options."""
        return replace(given, gaps=(*given.gaps, *self.options.get("gaps", ())))

    def choose(
        self, given: ReadOptions, open_with: Callable[[ReadOptions], "TableFile"]
    ) -> ReadOptions:
        """Return the ``given`` options, with those of the training file that this file needs."""

        def attempt(options: ReadOptions) -> "TableFile | None":
            with quietly(), suppress(ValueError):
                return open_with(options)
            return None

        def has_columns(table: "TableFile | None") -> bool:
            names = set(map(fold, table.names if table else ()))
            return bool(table) and names.issuperset(map(fold, self.columns))

        options, told = self.with_gaps(given), []
        unset = {
            name: value
            for name, value in self.options.items()
            if getattr(given, name) in (None, ())
        }
        for names in ("encoding",), ("sheet",), _LAYOUT:
            if not (more := {name: unset[name] for name in names if name in unset}):
                continue
            plain = attempt(options)
            if "encoding" in more:
                needed = plain is None or not plain.is_unicode
            elif "sheet" in more:
                needed = plain is None or plain.is_workbook
            else:
                needed = not has_columns(plain)
            if not needed:
                continue
            other = attempt(replace(options, **more))
            if names != _LAYOUT and other is None:  # it may need the layout options as well
                rest = {name: unset[name] for name in _LAYOUT if name in unset}
                other = attempt(replace(options, **more, **rest))
            if has_columns(other) if names == _LAYOUT else other is not None:
                options = replace(options, **more)
                told += [_as_option(name, value) for name, value in more.items()]
        if told:
            notice(f"The file is read as the training file was, with {' '.join(told)}.")
        return options


def _as_option(name: str, value: Any) -> str:
    if name == "header":
        return "--header" if value else "--no-header"
    return "--names" if name == "names" else f"--{name} {value!r}"
