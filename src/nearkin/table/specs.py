"""What the user asked for with ``columns=`` and ``scale=``, checked and put in one form."""

import math
from collections.abc import Collection, Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple

from nearkin._utils.errors import unknown
from nearkin.table.categories import Levels
from nearkin.table.column import Column
from nearkin.table.table import Header

CATEGORIES = ("two_level", "ordered", "unordered")
KINDS = ("number", *CATEGORIES, "category", "date", "place", "identifier", "ignore")
METHODS = ("auto", "zscore", "minmax", "robust", "power_of_ten", "none")
ONE_HOT = ("one_hot", "one_over_n_hot", "zscored_one_hot")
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
_STYLES = {"decimal": (".", ","), "date_order": ("dmy", "mdy")}

Method = str | float
Keys = Sequence[tuple[Any, str]]


class Scheme(NamedTuple):
    """How columns are treated unless ``columns=`` says otherwise."""

    method: Method = "auto"
    two_level: str = "one_hot"
    ordered: str = "integer"
    unordered: str = "one_hot"
    drop_near_zero_variance: bool | str = False


class Spec(NamedTuple):
    """What is asked of one column; None leaves a choice open."""

    kind: str | None = None
    levels: Levels | None = None
    encoding: str | None = None
    scale: Method | None = None
    weight: float = 1.0
    match_case: bool = False
    style: str | None = None
    sources: tuple[int, ...] = ()
    entity: bool | None = None


class Plan(NamedTuple):
    """All that is asked of a table. Columns built from others take the positions after its last.

    Attributes
    ----------
    built : dict
        The name of each built column, by position.
    keys : list of (position, form)
    parts : dict
        For each column that another is built from, the other's position.
    """

    header: Header
    scheme: Scheme
    specs: dict[int, Spec]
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


def unscaled(scale: Any) -> Any:
    """Return the ``scale`` argument with "auto" meaning no scaling, as most distances want.

    >>> unscaled("auto") is None, unscaled("minmax")
    (True, 'minmax')
    """
    if isinstance(scale, Mapping):
        automatic = "preset" not in scale and scale.get("method", "auto") == "auto"
        return {**scale, "method": None} if automatic else scale
    return None if isinstance(scale, str) and scale == "auto" else scale


def make_plan(header: Header, columns: Any, scale: Any, drop: Any, keys: Keys) -> Plan:
    """Check the arguments against the table's names."""
    plan = Plan(header, _scheme(scale, drop), {}, {}, [], {})
    if columns is not None and not isinstance(columns, Mapping):
        raise TypeError(f"columns must be a dict such as {{'zip': 'unordered'}}, not {columns!r}.")
    for name, settings in (columns or {}).items():
        spec = _spec(name, settings, header)
        if spec.sources and header.find(name) is not None:
            raise ValueError(f"The table already has a column {name!r}. Name the new one anew.")
        position = _build(plan, str(name)) if spec.sources else header.position(name)
        if position in plan.specs:
            raise ValueError(f"columns= describes column {plan.name(position)!r} twice.")
        plan.specs[position] = spec
        plan.parts.update(dict.fromkeys(spec.sources, position))
    built = Header(len(plan.built), plan.built.values())
    for name, form in keys:
        if isinstance(name, tuple | list):  # a place that only the constraint knows as one
            position = _build(plan, ", ".join(map(str, name)))
            plan.specs[position] = _spec(name, {"kind": "place", "from": name, "weight": 0}, header)
        else:
            found = built.find(name)
            position = header.position(name) if found is None else header.width + found
        plan.keys.append((position, _choice("form of key", form, KEY_FORMS)))
    return plan


def _build(plan: Plan, name: str) -> int:
    position = plan.header.width + len(plan.built)
    plan.built[position] = name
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


def _method(scale: object, what: str, also: Collection[str] = ()) -> Method:
    if isinstance(scale, Real) and not isinstance(scale, bool):
        if not 0 < float(scale) < math.inf:
            raise ValueError(f"The {what} divides the values, so it must be above 0, not {scale}.")
        return float(scale)
    return _choice(what, scale, [*METHODS, *also])


def _scheme(scale: Any, drop: Any) -> Scheme:
    if isinstance(scale, Mapping):
        choices = ("preset", *Scheme._fields)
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
    return Scheme(method, drop_near_zero_variance=drop, **encodings)


def _spec(name: object, settings: Any, header: Header) -> Spec:
    where = f"for column {name!r}:"
    if not isinstance(settings, Mapping):
        settings = {"levels" if isinstance(settings, list | tuple) else "kind": settings}
        settings.setdefault("kind", "ordered")
    given = {
        _choice(f"setting {where}", key, (*_SETTINGS, *_STYLES)): value
        for key, value in settings.items()
    }
    kind = _choice(f"kind {where}", given["kind"], KINDS) if "kind" in given else None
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
    sources = given.get("from", ())
    if (kind == "place" or "from" in given) and (
        isinstance(sources, str)
        or len(sources) not in {"place": [2], "date": [2, 3]}.get(kind or "", [])
    ):
        raise ValueError(
            f"Column {name!r} must be built as {{'kind': 'place', 'from': [latitude, longitude]}} "
            "or as {'kind': 'date', 'from': [year, month]}, with the day third if there is one."
        )
    scale = _method(given["scale"], f"scale of column {name!r}") if "scale" in given else None
    positions = tuple(header.position(source) for source in sources)
    match_case = bool(given.get("match_case"))
    entity = given.get("entity")
    if entity is not None and (kind not in ("identifier", "ignore") or entity not in (True, False)):
        raise ValueError(
            f"Column {name!r} can have 'entity': True or False, and only as an identifier."
        )
    return Spec(kind, levels, encoding, scale, float(weight), match_case, style, positions, entity)


def _levels(name: object, values: Any) -> Levels:
    if not isinstance(values, str | set) and isinstance(values, Collection) and len(values):
        count = len(values)
        column = Column.coded(range(count), Column.of(list(values), name), ordered=True)
        if len(column.levels) == count:
            return column.levels
    raise ValueError(f"The levels of column {name!r} must list each value once, not {values!r}.")
