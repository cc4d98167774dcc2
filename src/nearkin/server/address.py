"""A page's address, which holds all that the user has chosen, and the requests that it stands for.

A parameter has the name of a command's option. One that is about a column or a comparable ends in
its name, as in ``kind:Zip=unordered``.
"""

import json
from typing import NamedTuple, Self, cast
from urllib.parse import urlencode

from starlette.requests import Request

from nearkin.app.option_groups import (
    SEPARATOR_NAMES,
    CaseOptions,
    ColumnOptions,
    TargetOptions,
    TaskName,
    ValidationOptions,
    split_commas,
)
from nearkin.app.requests import ExplainRequest, FitRequest
from nearkin.files.options import ReadOptions

READING = ("sheet", "skip", "header", "separator", "encoding", "decimal", "date_order", "gaps")
"""The parameters that say how to read a file."""

LISTED_COMPARABLES = 6

_MOST_LISTED = 30


class Address(NamedTuple):
    """A path with parameters, which may repeat. Each method that changes it returns a copy.

    >>> print(Address("/case").add("without", 7).add("without", 9).drop("without", 7))
    /case?without=9
    """

    path: str
    parameters: tuple[tuple[str, str], ...] = ()

    @classmethod
    def of(cls, request: Request) -> Self:
        """Return the address that was asked for."""
        return cls(request.scope["path"], tuple(request.query_params.multi_items()))

    def __str__(self) -> str:
        query = urlencode(self.parameters, safe=":")
        return f"{self.path}?{query}" if query else self.path

    def all(self, name: str) -> list[str]:
        """Return each value of a parameter."""
        return [value for key, value in self.parameters if key == name]

    def get(self, name: str, default: str = "") -> str:
        """Return the last value of a parameter."""
        return [default, *self.all(name)][-1]

    def count_of(self, name: str, least: int = 1) -> int | None:
        """Return a parameter that is a whole number, or None if it is empty."""
        text = self.get(name).strip()
        if text and not (text.isdecimal() and least <= int(text) < 2**31):
            raise ValueError(f"{name} must be a whole number, {least} or more; got {text!r}.")
        return int(text) if text else None

    def named(self, prefix: str) -> dict[str, str]:
        """Return the parameters such as ``prefix:NAME``, by name."""
        split = ((key.partition(":"), value) for key, value in self.parameters)
        return {name: value for (start, _, name), value in split if start == prefix and name}

    def at(self, path: str) -> Self:
        """Return these parameters at another path."""
        return self._replace(path=path)

    def only(self, *names: str) -> Self:
        """Keep only these parameters, or families of them such as ``"kind"``."""
        kept = (pair for pair in self.parameters if pair[0].partition(":")[0] in names)
        return self._replace(parameters=tuple(kept))

    def drop(self, name: str, value: object = None) -> Self:
        """Remove a parameter, or only one of its values."""
        values = self.all(name) if value is None else [str(value)]
        kept = (pair for pair in self.parameters if pair[0] != name or pair[1] not in values)
        return self._replace(parameters=tuple(kept))

    def add(self, name: str, value: object) -> Self:
        """Give a parameter one more value."""
        return self._replace(parameters=(*self.drop(name, value).parameters, (name, str(value))))

    def put(self, name: str, value: object) -> Self:
        """Give a parameter this value alone."""
        return self.drop(name).add(name, value)


class Chip(NamedTuple):
    """One of the user's choices in words, and the address without it."""

    text: str
    removal: Address


def read_options(address: Address) -> ReadOptions:
    """Return how the user asked for a file to be read."""
    separator, encoding = address.get("separator"), address.get("encoding").strip()
    return ReadOptions(
        separator=SEPARATOR_NAMES.get(separator, separator) or None,
        encoding=encoding or None,
        sheet=address.get("sheet") or None,
        skip=address.count_of("skip", 0),
        header={"True": True, "False": False}.get(address.get("header")),
        gaps=tuple(word for words in address.all("gaps") for word in split_commas(words)),
        decimal=address.get("decimal") or None,
        date_order=address.get("date_order") or None,
    )


def fit_request(address: Address, table: str) -> FitRequest:
    """Return the fit that the columns page stands for."""
    target = address.get("target")

    def by_column(prefix: str) -> list[tuple[str, str]]:
        return [pair for pair in address.named(prefix).items() if pair[1] and pair[0] != target]

    ignore = [name for name in address.all("ignore") if name != target]
    kinds = dict(by_column("kind"))
    columns = ColumnOptions(
        ignore=ignore,
        kinds=[pair for pair in kinds.items() if pair[0] not in ignore],
        levels=[
            pair
            for pair in by_column("levels")
            if kinds.get(pair[0]) == "ordered" and pair[0] not in ignore
        ],
        more={name: json.loads(text) for name, text in by_column("more") if name not in ignore},
        match=address.all("match"),
        before=address.all("before"),
        exclude_same=address.all("exclude_same"),
        within=by_column("within"),
    )
    task = address.get("task")
    return FitRequest(
        table=table,
        reading=read_options(address),
        columns=columns,
        targets=[target] if target else [],
        target=TargetOptions(
            task=cast(TaskName, task) if task in ("class", "value") else None,
            positive=address.get("positive") or None,
        ),
        validation=ValidationOptions(
            group=address.get("group") or None, time=address.get("time") or None
        ),
    )


def explain_request(address: Address) -> ExplainRequest:
    """Return the question that the case page stands for. Its comparables go by training row."""
    comps = address.count_of("comps")
    return ExplainRequest(
        cases=CaseOptions(values=list(address.named("set").items())),
        top=min(address.count_of("top") or comps or LISTED_COMPARABLES, _MOST_LISTED),
        without=[f"row:{row}" for row in address.all("without")],
        include=[f"row:{row}" for row in address.all("with")],
        comp_weights=[
            (f"row:{row}", _percentage(weight)) for row, weight in address.named("weight").items()
        ],
        comps=comps,
        max_gross=_percentage(address.get("max_gross")) or None,
        where=address.all("where"),
        within=list(address.named("within").items()),
        rates=list(address.named("rate").items()),
    )


def paging(address: Address) -> tuple[int, str, str, bool]:
    """Return a list's page number, its search, the column that sorts it, and whether downwards."""
    descending = address.get("order") == "down"
    return address.count_of("page") or 1, address.get("search"), address.get("sort"), descending


def _percentage(text: str) -> str:
    """Add the sign that a page prints beside the field."""
    return f"{text.strip(' %')}%" if text.strip() else ""
