"""The ``columns`` and ``scale`` arguments, checked and put in one form: a `TableSpec`."""

import math
from collections.abc import Collection, Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from nearkin._utils.errors import Message, Setting, unknown
from nearkin.table.categories import Levels
from nearkin.table.column import Column
from nearkin.table.fields import CATEGORIES, ONE_HOT, ScaleMethod
from nearkin.table.kinds import KINDS
from nearkin.table.table import Header

METHODS = ("auto", "zscore", "minmax", "robust", "power_of_ten", "none")
ENCODINGS = (*ONE_HOT, "integer", "equal_interval", "half", "thirds")
KEY_FORMS = ("level", "number", "month", "place")
PRESETS: dict[str, dict[str, str]] = {
    "mccaffrey": {
        "method": "power_of_ten",
        "two_level": "half",
        "ordered": "equal_interval",
        "unordered": "one_over_n_hot",
    },
    "zscore_all": {
        "method": "zscore",
        "two_level": "zscored_one_hot",
        "unordered": "zscored_one_hot",
    },
}
_SETTINGS = ("kind", "levels", "encoding", "scale", "weight", "from", "match_case", "entity")
_ADJUSTMENT_SETTINGS = ("rate", "direction", "adjust")  # read by Auto models, not by the encoder
_STYLES = {"decimal": (".", ","), "date_order": ("dmy", "mdy")}

ColumnKey = str | int
"""A column's name or position."""

ColumnsArgument = Mapping[Any, object] | None
"""The ``columns`` argument: a kind, a list of levels or a dict of settings, by `ColumnKey`."""

ScaleArgument = str | float | Mapping[str, object] | None
"""The ``scale`` argument: a method, a preset, a divisor or a dict of settings."""

Keys = Sequence[tuple[ColumnKey | Sequence[ColumnKey], str]]
"""The columns that constraints compare, each with one of `KEY_FORMS`."""


class Defaults(NamedTuple):
    """How columns are treated unless ``columns=`` says otherwise."""

    method: ScaleMethod = "auto"
    two_level: str = "one_hot"
    ordered: str = "integer"
    unordered: str = "one_hot"
    drop_near_zero_variance: bool | str = False


class ColumnSpec(NamedTuple):
    """What the user asked for one column. None leaves the choice to fitting.

    The attributes are those of `Field`, except that ``sources`` holds positions, not names.
    """

    kind: str | None = None
    levels: Levels | None = None
    encoding: str | None = None
    scale: ScaleMethod | None = None
    weight: float = 1.0
    match_case: bool = False
    style: str | None = None
    sources: tuple[int, ...] = ()
    entity: bool | None = None
    parameters: Mapping[str, object] | None = None


class TableSpec(NamedTuple):
    """What the user asked for a table. Built columns take the positions after its last.

    Attributes
    ----------
    header : Header
    defaults : Defaults
    specs : dict of ColumnSpec
        The columns that ``columns=`` describes, by position.
    built : dict of str
        The name of each column that is built from others, by position.
    keys : list of (position, form)
        The columns that constraints compare.
    parts : dict of int
        For each column that another is built from, the other's position.
    """

    header: Header
    defaults: Defaults
    specs: dict[int, ColumnSpec]
    built: dict[int, str]
    keys: list[tuple[int, str]]
    parts: dict[int, int]

    def name(self, position: int) -> str:
        """Return the name of a column of the table, or of a built one."""
        return self.built[position] if position in self.built else self.header.names[position]

    def needs(self, position: int) -> bool:
        """Say whether a constraint or a built column reads this one, even if it is ignored."""
        built = (self.specs[at].sources for at in self.built)
        return bool(self.forms(position)) or any(position in sources for sources in built)

    def forms(self, position: int) -> set[str]:
        """Return the forms in which constraints need a column."""
        return {form for at, form in self.keys if at == position}


def unscaled(scale: ScaleArgument) -> ScaleArgument:
    """Return the ``scale`` argument with "auto" meaning no scaling, as most distances want.

    >>> unscaled("auto") is None, unscaled("minmax")
    (True, 'minmax')
    """
    if isinstance(scale, Mapping):
        automatic = "preset" not in scale and scale.get("method", "auto") == "auto"
        return {**scale, "method": None} if automatic else scale
    return None if isinstance(scale, str) and scale == "auto" else scale


def adjustment_settings(columns: ColumnsArgument) -> dict[ColumnKey, dict[str, object]]:
    """Return what a ``columns`` argument says about adjustments, for the columns where it does.

    >>> adjustment_settings({"area": {"rate": 45, "weight": 2}, "zip": "unordered"})
    {'area': {'rate': 45}}
    """
    found: dict[ColumnKey, dict[str, object]] = {}
    for key, settings in columns.items() if isinstance(columns, Mapping) else ():
        for setting, value in settings.items() if isinstance(settings, Mapping) else ():
            name = str(setting).lower().strip("-_ ")
            is_default = value is None or (name == "adjust" and value is True)
            if name in _ADJUSTMENT_SETTINGS and not is_default:
                found.setdefault(key, {})[name] = value
    return found


def without_adjustment_settings(settings: object) -> dict[str, object]:
    """Return one entry of a ``columns`` argument as a dict, without `adjustment_settings`."""
    if isinstance(settings, list | tuple):
        return {"kind": "ordered", "levels": settings}
    if not isinstance(settings, Mapping):
        return {"kind": settings}
    return {
        name: value
        for name, value in settings.items()
        if str(name).lower().strip("-_ ") not in _ADJUSTMENT_SETTINGS
    }


def read_spec(
    header: Header, columns: ColumnsArgument, scale: ScaleArgument, drop: bool | str, keys: Keys
) -> TableSpec:
    """Check an encoder's arguments against a table's header, and return what they ask for."""
    table_spec = TableSpec(header, _defaults(scale, drop), {}, {}, [], {})
    if columns is not None and not isinstance(columns, Mapping):
        raise TypeError(f"columns must be a dict such as {{'zip': 'unordered'}}, not {columns!r}.")
    for name, settings in (columns or {}).items():
        spec = _spec(name, settings, header)
        if spec.sources and header.find(name) is not None:
            raise ValueError(f"The table already has a column {name!r}. Choose another name.")
        position = _build(table_spec, str(name)) if spec.sources else header.position(name)
        if position in table_spec.specs:
            twice = f" describes column {table_spec.name(position)!r} twice."
            raise ValueError(Message(Setting("columns"), twice))
        table_spec.specs[position] = spec
        table_spec.parts.update(dict.fromkeys(spec.sources, position))
    built = Header(len(table_spec.built), table_spec.built.values())
    for name, form in keys:
        if isinstance(name, tuple | list):  # a place that only the constraint knows as one
            position = _build(table_spec, ", ".join(map(str, name)))
            table_spec.specs[position] = _spec(
                name, {"kind": "place", "from": name, "weight": 0}, header
            )
        else:
            found = built.find(name)
            position = header.position(name) if found is None else header.width + found
        table_spec.keys.append((position, _choice("form of key", form, KEY_FORMS)))
    return table_spec


def _build(table_spec: TableSpec, name: str) -> int:
    position = table_spec.header.width + len(table_spec.built)
    table_spec.built[position] = name
    return position


def _choice(what: str, word: object, choices: Collection[str]) -> str:
    """Return the choice that the word spells, with or without hyphens and capitals."""
    if isinstance(word, str) and word in choices:
        return word
    bare = str(word).lower().translate(dict.fromkeys(map(ord, "-_ ")))
    for choice in choices:
        if choice.replace("_", "") == bare:
            return choice
    raise unknown(what, word, choices)


def _method(scale: object, what: str, also: Collection[str] = ()) -> ScaleMethod:
    if isinstance(scale, Real) and not isinstance(scale, bool):
        if not 0 < float(scale) < math.inf:
            raise ValueError(f"The {what} divides the values, so it must be above 0, not {scale}.")
        return float(scale)
    return _choice(what, scale, [*METHODS, *also])


def _defaults(scale: ScaleArgument, drop: bool | str) -> Defaults:
    given: dict[str, Any]
    if isinstance(scale, Mapping):
        choices = ("preset", *Defaults._fields)
        given = {_choice("setting of scale", key, choices): value for key, value in scale.items()}
    else:
        method = _method(scale, "scale", PRESETS)
        given = {"preset" if method in PRESETS else "method": method}
    if "preset" in given:
        given = PRESETS[_choice("preset", given.pop("preset"), PRESETS)] | given
    drop = drop or given.get("drop_near_zero_variance", False)
    if drop not in (False, True, "levels"):
        raise ValueError(f"drop_near_zero_variance must be False, True or 'levels', not {drop!r}.")
    encodings = {
        kind: _choice("encoding", given[kind], ENCODINGS) for kind in CATEGORIES if kind in given
    }
    method = _method(given.get("method", "auto"), "scale")
    return Defaults(method, drop_near_zero_variance=drop, **encodings)


def _spec(name: object, settings: object, header: Header) -> ColumnSpec:
    """Check one entry of ``columns=``."""
    where = f"for column {name!r}:"
    if not isinstance(settings, Mapping):
        settings = {"levels" if isinstance(settings, list | tuple) else "kind": settings}
        settings.setdefault("kind", "ordered")
    kinds = [*KINDS.keys() - {"empty"}, "category"]
    own_settings = [setting for each in KINDS.values() for setting in each.settings]
    given: dict[str, Any] = {
        _choice(
            f"setting {where}", key, (*_SETTINGS, *_STYLES, *_ADJUSTMENT_SETTINGS, *own_settings)
        ): value
        for key, value in settings.items()
    }
    kind = _choice(f"kind {where}", given["kind"], sorted(kinds)) if "kind" in given else None
    parameters = _parameters(name, kind, {key: given[key] for key in own_settings if key in given})
    encoding = given.get("encoding") and _choice(f"encoding {where}", given["encoding"], ENCODINGS)
    levels = _levels(name, given["levels"]) if "levels" in given else None
    if levels or encoding:
        kind = kind or "category"
        if kind not in (*CATEGORIES, "category", "ignore"):
            raise ValueError(f"Column {name!r} is a {kind}, so it takes no levels or encoding.")
    weight = given.get("weight", 1.0)
    if not isinstance(weight, Real) or not 0 <= float(weight) < math.inf:
        raise ValueError(f"The weight of column {name!r} must be 0 or more, not {weight!r}.")
    style = None
    for setting, styles in _STYLES.items():
        if given.get(setting) is not None:
            style = _choice(f"{setting} {where}", given[setting], styles)
    sources = _sources(name, kind, given.get("from"))
    scale = _method(given["scale"], f"scale of column {name!r}") if "scale" in given else None
    positions = tuple(header.position(source) for source in sources)
    match_case = bool(given.get("match_case"))
    entity = given.get("entity")
    if entity is not None and (kind not in ("identifier", "ignore") or entity not in (True, False)):
        raise ValueError(
            f"Column {name!r} can have 'entity': True or False, and only as an identifier."
        )
    return ColumnSpec(
        kind,
        levels,
        encoding,
        scale,
        float(weight),
        match_case,
        style,
        positions,
        entity,
        parameters,
    )


def _parameters(name: object, kind: str | None, given: dict[str, object]) -> dict[str, object]:
    """Check the settings that only some kinds take."""
    for setting in given:
        if kind == "category" or setting not in KINDS[kind or "number"].settings:
            takers = " or ".join(repr(key) for key in KINDS if setting in KINDS[key].settings)
            raise ValueError(f"Column {name!r} can have {setting!r} only with the kind {takers}.")
    if not isinstance(unit := given.get("unit"), str | None):
        raise ValueError(f"The unit of column {name!r} must be a word such as 'km', not {unit!r}.")
    word = given.get("placeholders")
    return given | {"placeholders": [word]} if isinstance(word, str) else given


def _sources(
    name: object, kind: str | None, sources: Sequence[ColumnKey] | None
) -> Sequence[ColumnKey]:
    """Check the ``"from"`` setting: the columns that this one is built from."""
    counts = KINDS[kind].source_counts if kind in KINDS else (0,)
    if sources is None and 0 in counts:
        return ()
    is_list = isinstance(sources, Collection) and not isinstance(sources, str)
    if sources is not None and is_list and len(sources) in set(counts) - {0}:
        return sources
    forms = " or as ".join(
        f"{{'kind': {key!r}, 'from': {each.source_example}}}"
        for key, each in KINDS.items()
        if each.source_example
    )
    raise ValueError(f"Column {name!r} must be built as {forms}.")


def _levels(name: object, values: object) -> Levels:
    if not isinstance(values, str | set) and isinstance(values, Collection) and len(values):
        count = len(values)
        column = Column.coded(np.arange(count), Column.of(list(values), name), ordered=True)
        if len(column.levels) == count:
            return column.levels
    raise ValueError(f"The levels of column {name!r} must list each value once, not {values!r}.")
