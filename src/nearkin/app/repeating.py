"""Keep a fit's options in its model, to fit alike on new data or to show as a command line."""

from __future__ import annotations

import json
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, fields, is_dataclass, replace
from typing import TYPE_CHECKING, Any

from nearkin.app.column_options import resolve
from nearkin.app.option_groups import RequestError
from nearkin.app.requests import FitRequest
from nearkin.app.tables import LoadedTable
from nearkin.core.constraints import several

if TYPE_CHECKING:
    from nearkin.models.base import NeighbourModel

# Where the rows were and how the work was run are no options of the model.
_NOT_KEPT = ("table", "test", "threads", "device", "on_cluster")
# A list that is given anew replaces the old one. Every other list is added to.
_REPLACED = ("targets", "ks", "names")
# The options that are not named like their field.
_OPTIONS = {
    "targets": "target",
    "kinds": "kind",
    "weights": "weight",
    "places": "place",
    "dates": "date",
    "rates": "rate",
    "costs": "cost",
    "gaps": "gap",
    "more": "columns",
    "metric": "distance",
    "p": "power",
    "ks": "neighbors",
}
_JOINED = ("ks", "names")  # lists that are one value, with commas

Options = dict[str, Any]
"""The fields of a `FitRequest` that are not at their default, each group as a dict."""


def options_to_keep(request: FitRequest, table: LoadedTable) -> Options:
    """Return a request's options, without the name of any column that ``use`` dropped."""
    if request.columns.use:
        header = table.metadata["header"]
        ignored = [name for name in _names(request.columns.ignore, header) if name in header]
        names = tuple(header) if request.reading.names else ()
        request = replace(
            request,
            columns=replace(request.columns, ignore=ignored),
            reading=replace(request.reading, names=names),
        )
    options: Options = json.loads(json.dumps(_given(request)))  # as a model file gives them back
    return options


def options_of(model: NeighbourModel) -> Options | None:
    """Return the options that a model was fitted with; None if no command can fit the like."""
    if "options" not in model.metadata_:
        return _from_parameters(model) if getattr(model, "target_names_", ()) else None
    options = dict(model.metadata_["options"])
    if (threshold := getattr(model, "threshold", None)) is not None:  # it may have been moved since
        options["target"] = {**options.get("target", {}), "threshold": str(threshold)}
    return options


def like(model: NeighbourModel, request: FitRequest) -> FitRequest:
    """Return the request with a model's options under its own.

    A single value that the request gives replaces the model's. Its columns are added to the lists.
    """
    options = options_of(model)
    if options is None:
        raise RequestError("That model names no target column, so its fit cannot be repeated.")
    if request.target.costs:  # they would choose nothing beside the old threshold
        options["target"] = {**options.get("target", {}), "threshold": None}
    merged: FitRequest = _merged(request, options)
    return merged


def fit_command(model: NeighbourModel, table: str = "TABLE") -> str | None:
    """Return the command line that fits the like of a model on ``table``; None if none can."""
    options = options_of(model)
    if options is None:
        return None
    options = {"targets": options["targets"]} | options
    return shlex.join(["nearkin", "fit", table, *_words(options)])


def _names(given: Sequence[str], header: Sequence[str]) -> Iterator[str]:
    """Yield those of the columns that options name which are in the header."""
    for text in given:
        for part in [text] if text in header else text.split(","):
            try:
                yield from resolve([part], header)
            except ValueError:
                continue  # `use` has dropped it already


def _given(request: FitRequest) -> Options:
    def changed(values: Options, defaults: Options) -> Options:
        pairs = ((name, value, defaults[name]) for name, value in values.items())
        return {
            name: value
            for name, value, default in pairs
            if value != default and value not in ([], ()) and name not in _NOT_KEPT
        }

    defaults = asdict(FitRequest(table="", targets=()))
    options = changed(asdict(request), defaults)
    for name, value in options.items():
        if isinstance(value, dict):
            options[name] = changed(value, defaults[name])
    return {name: value for name, value in options.items() if value != {}}


def _merged(own: Any, options: Mapping[str, Any]) -> Any:
    """Return a request, or one of its groups, with ``options`` where it says nothing else."""
    changes = {}
    for field in fields(own):
        if field.name not in options:
            continue
        new, old = getattr(own, field.name), options[field.name]
        if is_dataclass(new):
            changes[field.name] = _merged(new, old)
        elif isinstance(old, dict):
            changes[field.name] = {**old, **new}
        elif isinstance(old, list):
            earlier = [tuple(one) if isinstance(one, list) else one for one in old]
            both = (new or earlier) if field.name in _REPLACED else dict.fromkeys([*earlier, *new])
            changes[field.name] = tuple(both)
        elif new == field.default:
            changes[field.name] = old
    return replace(own, **changes)


def _words(options: Options) -> Iterator[str]:
    """Yield the command line's words for some options."""
    for name, value in options.items():
        option = "--" + _OPTIONS.get(name, name).replace("_", "-")
        if name == "more":
            yield from (option, json.dumps(value, ensure_ascii=False))
        elif isinstance(value, dict):
            yield from _words(value)
        elif isinstance(value, bool):
            yield option if value else f"--no-{option[2:]}"
        elif name == "ks" and value[2:] and value == list(range(value[0], value[-1] + 1)):
            yield from (option, f"{value[0]}..{value[-1]}")
        elif name in _JOINED:
            yield from (option, ",".join(map(str, value)))
        else:
            for one in value if isinstance(value, list) else [value]:
                text = "=".join(one) if isinstance(one, list) else str(one)
                yield from (option, "tab" if text == "\t" else text)


def _from_parameters(model: NeighbourModel) -> Options | None:
    """Work the options out from the parameters of a model that was saved without them."""
    given, encoder = model.get_params(deep=False), model.encoder_

    def names(keys: object) -> list[str]:
        return [encoder.field(key).name for key in several(keys)]

    def listed(values: Mapping[Any, Any] | str | None) -> str | None:
        if isinstance(values, Mapping):
            return ",".join(f"{key}={one}" for key, one in values.items())
        return values

    lags = given["before"] if isinstance(given["before"], Mapping) else {}
    columns = {
        "more": {names(key)[0]: how for key, how in (given["columns"] or {}).items()},
        "match": names(given["match"]),
        "exclude_same": names(given["exclude_same"]),
        "before": [
            names(key)[0] + ("" if lags.get(key) is None else f"={lags[key]}")
            for key in several(given["before"])
        ],
        "within": [
            [",".join(names(key)), str(one)] for key, one in (given["within"] or {}).items()
        ],
    }
    target = {
        "task": "class" if hasattr(model, "classes_") else "value",
        "classes": ",".join(map(str, several(given.get("classes")))),
        "class_weight": listed(given.get("class_weight")),
        "costs": listed(given.get("costs")),
    } | {
        name: str(given[name]) for name in ("positive", "threshold") if given.get(name) is not None
    }
    groups: dict[str, Options] = {
        "reading": model.metadata_.get("reading", {}),
        "columns": columns,
        "target": target,
    }
    options: Options = {"targets": list(model.target_names_)}
    if "max_neighbors" in given:
        options |= {"max_neighbors": given["max_neighbors"], "seed": given["random_state"] or 0}
        if not given["one_per_entity"]:
            options["repeats"] = True
    elif given["metric_params"] or not isinstance(given["scale"], str):
        return None
    else:
        groups["plain"] = {"ks": [given["n_neighbors"]], "kernel": given["weights"]}
        groups["plain"]["tie_break"] = given.get("tie_break")
        scale = None if given["scale"] == "auto" else given["scale"]
        groups["distance"] = {"metric": given["metric"], "p": given["p"], "scale": scale}
    for name, group in groups.items():
        options[name] = {key: value for key, value in group.items() if value or value is False}
    try:
        plain: Options = json.loads(json.dumps(options))
    except TypeError:  # a parameter is a function, say
        return None
    return plain
