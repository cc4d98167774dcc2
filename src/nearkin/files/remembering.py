"""Reuse the training file's `ReadOptions` for a later file, as far as they suit it.

Words for a missing value hold for any file. An option that describes how a file was saved, such as
``skip``, would lose rows of a file that was saved differently, so it is reused only if needed.
"""

from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import asdict, replace
from typing import Any, NamedTuple, Protocol

from nearkin._utils.errors import Message, Setting, notify, quietly
from nearkin.files.options import ReadOptions
from nearkin.table.parsing import comparison_key

_LAYOUT = ("separator", "skip", "header", "names")


class _OpenedFile(Protocol):
    """What `TrainingFile.choose` asks of a `reading.TableFile`."""

    names: list[str]
    is_unicode: bool
    is_workbook: bool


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
    times_as_dates : collection of str
        The columns in which the model takes a workbook's times and durations as dates.
    conventions : mapping
        By column, the unit of its numbers and its own words for a missing value.
    """

    options: Mapping[str, Any]
    columns: Collection[str]
    levels: Mapping[str, Collection[str]]
    times_as_dates: Collection[str] = ()
    conventions: Mapping[str, Mapping[str, Any]] = {}

    def with_gaps(self, given: ReadOptions) -> ReadOptions:
        """Add the training file's words for a missing value to the options."""
        return replace(given, gaps=(*given.gaps, *self.options.get("gaps", ())))

    def choose(
        self, given: ReadOptions, open_with: Callable[[ReadOptions], _OpenedFile]
    ) -> ReadOptions:
        """Return the ``given`` options, with those of the training file that this file needs."""

        def attempt(options: ReadOptions) -> _OpenedFile | None:
            with quietly(), suppress(ValueError):
                return open_with(options)
            return None

        def has_columns(table: _OpenedFile | None) -> bool:
            names = set(map(comparison_key, table.names if table else ()))
            return bool(table) and names.issuperset(map(comparison_key, self.columns))

        options = self.with_gaps(given)
        reused: list[str] = []
        unset = {
            name: value
            for name, value in self.options.items()
            if getattr(given, name) in (None, ())
        }
        for names in ("encoding",), ("sheet",), _LAYOUT:
            if not (extra := {name: unset[name] for name in names if name in unset}):
                continue
            without_extra = attempt(options)
            if "encoding" in extra:
                needed = without_extra is None or not without_extra.is_unicode
            elif "sheet" in extra:
                needed = without_extra is None or without_extra.is_workbook
            else:
                needed = not has_columns(without_extra)
            if not needed:
                continue
            with_extra = attempt(replace(options, **extra))
            if names != _LAYOUT and with_extra is None:  # it may need the layout options as well
                rest = {name: unset[name] for name in _LAYOUT if name in unset}
                with_extra = attempt(replace(options, **extra, **rest))
            if has_columns(with_extra) if names == _LAYOUT else with_extra is not None:
                options = replace(options, **extra)
                reused += [
                    Message(Setting(name, ... if name == "names" else value))
                    for name, value in extra.items()
                ]
        if reused:
            settings = Message.joined(" ", reused)
            notify(Message("The file is read as the training file was, with ", settings, "."))
        return options
