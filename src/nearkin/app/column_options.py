"""Match the column options to a table's columns, and make an estimator's arguments of them."""

from collections.abc import Iterable, Sequence
from typing import Any

from nearkin._utils.errors import Setting
from nearkin.app.option_groups import ColumnOptions, RequestError, parse_number, split_commas
from nearkin.app.requests import CasesRequest
from nearkin.table.identifiers import named_like_identifier
from nearkin.table.table import Header


def resolve(given: Iterable[str], names: Sequence[str]) -> list[str]:
    """Return the columns that options name, forgiving case; commas list several."""
    header = Header(len(names), names)
    return list(dict.fromkeys(names[header.position(part)] for part in _entries(given, names)))


def resolve_one(option: str, given: str, names: Sequence[str], targets: Sequence[str] = ()) -> str:
    """Return the column for an option that takes only one, which may be none of the ``targets``."""
    found = resolve([given], list(dict.fromkeys([*names, *targets])))
    if len(found) != 1:
        raise RequestError(Setting(option), f" takes one column; got {given!r}.")
    if found[0] in targets:
        raise RequestError(Setting(option), f" cannot be the target, {found[0]!r}.")
    return found[0]


def column_arguments(
    given: ColumnOptions, names: Sequence[str], reserved: Sequence[str]
) -> tuple[dict[str, Any], set[str]]:
    """Return an estimator's ``columns`` and constraints, and the columns that ``use`` omits.

    A column escapes ``use`` if it is ``reserved``, or if any other option names it.
    """
    columns: dict[str, dict[str, Any]] = {}
    for kind, built in ("place", given.places), ("date", given.dates):
        for name, parts in built:
            columns[name] = {"kind": kind, "from": resolve([parts], names)}
    made = [name for name, more in given.more.items() if isinstance(more, dict) and "from" in more]
    known = [*names, *(name for name in {*columns, *made} if name not in names)]

    def describe(text: str, **setting: object) -> None:
        for name in resolve([text], known):
            columns.setdefault(name, {}).update(setting)

    for name, more in given.more.items():
        bare = {"kind": "ordered", "levels": more} if isinstance(more, list) else {"kind": more}
        describe(name, **(more if isinstance(more, dict) else bare))
    for names_shown in given.show:
        describe(names_shown, kind="label")
    for name, text in given.kinds:
        kind, colon, period = text.partition(":")
        describe(name, kind=kind, **({"period": parse_number(period, "kind")} if colon else {}))
    for name, levels in given.levels:
        describe(name, kind="ordered", levels=split_commas(levels))
    for name, weight in given.weights:
        describe(name, weight=parse_number(weight, "weight"))
    for name, rate in given.rates:
        describe(name, rate=rate)
    for direction, listed in ("up", given.rises), ("down", given.falls):
        for name in resolve(listed, known):
            if columns.setdefault(name, {}).setdefault("direction", direction) != direction:
                raise RequestError(f"Column {name!r} cannot both rise and fall.")
    for name in resolve(given.no_adjust, known):
        describe(name, adjust=False)
    constraints: dict[str, Any] = {
        rule: resolve(getattr(given, rule), known) for rule in ("match", "exclude_same")
    }
    constraints["before"] = _before(given.before, known)
    within = {tuple(resolve([name], known)): limit for name, limit in given.within}
    kept = {*resolve(given.use, known), *columns, *reserved}
    kept.update(*constraints.values(), *within, *(one.get("from", ()) for one in columns.values()))
    unused = [name for name in names if given.use and name not in kept]
    for name in unused:
        columns[name] = {"kind": "identifier" if named_like_identifier(name) else "ignore"}
    for name in resolve(given.ignore, known):
        columns.setdefault(name, {})["kind"] = "ignore"
    constraints["within"] = {key if key[1:] else key[0]: limit for key, limit in within.items()}
    rules = {rule: value for rule, value in constraints.items() if value}
    return {"columns": columns} | rules, set(unused)


def filter_arguments(request: CasesRequest, names: Sequence[str]) -> dict[str, Any]:
    """Return the ``among`` and ``within`` of a question to a model that has these columns."""
    keys = [(tuple(_entries([name], names)) or ("",), limit) for name, limit in request.within]
    within = [(key if key[1:] else key[0], limit) for key, limit in keys]
    return {"among": list(request.where) or None, "within": within or None}


def _entries(given: Iterable[str], names: Sequence[str]) -> list[str]:
    """Split each text at its commas, unless the whole of it is a column's name."""
    return [part for text in given for part in ([text] if text in names else split_commas(text))]


def _before(given: Iterable[str], names: Sequence[str]) -> list[str] | dict[str, str | None]:
    """Return the argument ``before`` for options that read COL or COL=LAG."""
    lags: dict[str, str | None] = {}
    for entry in _entries(given, names):
        name, sign, lag = entry.rpartition("=")
        lagged = sign and entry not in names
        [column] = resolve([name.strip() if lagged else entry], names)
        lags[column] = lag.strip() if lagged else None
    return list(lags) if set(lags.values()) <= {None} else lags
