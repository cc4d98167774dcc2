"""Word the settings that a message names as a page's own controls, or as links that apply them."""

import json
import re
from collections.abc import Mapping
from typing import NamedTuple

from nearkin._utils.errors import ROW_POSITION, Message, Setting
from nearkin.server.address import READING, Address

KIND_NAMES = {
    "number": "Number",
    "unordered": "Category",
    "ordered": "Ordered category",
    "two_level": "Two values",
    "date": "Date",
    "place": "Place",
    "identifier": "Identifier",
    "label": "Label (only shown)",
    "ignore": "Left out",
}
"""What a page calls the kinds of column. Any other goes by its own name."""

_VERB = re.compile(r"\b(?:[Pp]ass|fit(?: again)? with) $")
_CONTROLS = {
    "sheet": "Sheet",
    "skip": "Lines above the table",
    "header": "First row",
    "separator": "Separator",
    "encoding": "Encoding",
    "decimal": "Decimal mark",
    "date_order": "Dates",
    "gaps": "Words for no value",
    "columns": "“Kind”",
    "time": "“Predict later rows from earlier”",
    "group": "“Hold out whole groups”",
    "positive": "“The class to watch for”",
    "imputer": "`nearkin impute`",
    "set": "a value for every row",
    "as_of": "a date for every row",
    "n_neighbors": "k",
    "n_samples": "rows",
}
_CHOICES = {
    ("date_order", "dmy"): "Day first",
    ("date_order", "mdy"): "Month first",
    ("decimal", "."): "Decimal point",
    ("decimal", ","): "Decimal comma",
    ("header", "True"): "First row has the names",
    ("header", "False"): "First row is data",
    ("task", "class"): "Predict a class",
    ("task", "value"): "Predict a number",
}

# How to write a value so that it needs no option for reading.
_SPELLINGS = {
    "date_order": " To leave no doubt, write a date as 2025-03-04.",
    "decimal": " To leave no doubt, write a number as 1234 or 1.2340.",
}


class Phrase(NamedTuple):
    """A part of a message. With a ``link``, it is a button that applies a remedy."""

    text: str
    link: Address | None = None


def kind_name(kind: str) -> str:
    """Return what a page calls a kind of column."""
    return KIND_NAMES.get(kind, kind.replace("_", " ").capitalize())


def phrases(message: str, address: Address | None) -> list[Phrase]:
    """Split a message into text and remedies. A remedy changes ``address``, if there is one.

    >>> hint = Message("If so, pass ", Setting("columns", {"zip": "unordered"}), ".")
    >>> [(text, link and str(link)) for text, link in phrases(hint, Address("/t"))]
    [('If so, choose ', None), ('Treat as category', '/t?kind:zip=unordered')]
    """
    found: list[Phrase] = []
    for part in Message.of(message).parts:
        if isinstance(part, str):
            if not (part == "." and found and found[-1].link):  # a button needs no full stop
                found.append(Phrase(part))
            continue
        if found:
            found[-1] = found[-1]._replace(text=_VERB.sub(_choose, found[-1].text))
        remedy = _remedy(part, address or Address(""))
        found.append(remedy if address else Phrase(remedy.text))
    return found


def plainly(message: str) -> str:
    """Return a message as text alone."""
    return "".join(phrase.text for phrase in phrases(message, None))


def for_typed_values(message: str) -> Message:
    """Replace a remedy that says how to read a file, since values that are typed in have none.

    >>> for_typed_values(Message("It is ambiguous. Pass ", Setting("date_order", "dmy"), "."))
    'It is ambiguous. To leave no doubt, write a date as 2025-03-04.'
    """
    parts = Message.of(message).parts
    for at, part in enumerate(parts):
        if isinstance(part, Setting) and part.name in READING:
            cause = re.sub(r"(?s)(.*)(\. | \().*", r"\1.", Message(*parts[:at]))
            return Message(cause + _SPELLINGS.get(part.name, ""))
    return Message.of(message)


def _choose(verb: re.Match[str]) -> str:
    return "Choose " if verb[0].istitle() else "choose "


def _remedy(setting: Setting, address: Address) -> Phrase:
    name, value = setting.name, setting.value
    if name == ROW_POSITION and isinstance(value, int):
        return Phrase(f"row {value + 1}")
    if name == "columns" and isinstance(value, Mapping):
        return _column_remedy(value, address)
    control = _CONTROLS.get(name, name.replace("_", " "))
    if value is ... or value == "WORD" or name in ("set", "as_of"):
        return Phrase(f"“{control}”" if name in READING else control)
    text = _CHOICES.get((name, str(value)), f"{control} = {value}")
    if name == "exclude_same":  # it is offered in place of holding out that column's groups
        return Phrase(f"Only a different {value}", address.add(name, value).drop("group", value))
    if name == "gaps":
        return Phrase(f"Take {value} as missing", address.add(name, value))
    return Phrase(text, address.put(name, value) if name in (*READING, "task") else None)


def _column_remedy(columns: Mapping[str, object], address: Address) -> Phrase:
    text = "Apply this"
    for name, setting in columns.items():
        levels = setting.get("levels") if isinstance(setting, Mapping) else None
        if setting == "ignore":
            text, address = f"Leave out {', '.join(columns)}", address.add("ignore", name)
        elif isinstance(setting, str):
            kind = "unordered" if setting == "category" else setting
            text, address = f"Treat as {kind_name(kind).lower()}", address.put(f"kind:{name}", kind)
        elif levels and not any("," in level for level in levels):
            text = "Put them in order"
            address = address.put(f"kind:{name}", "ordered")
            address = address.put(f"levels:{name}", ", ".join(levels))
        else:
            address = address.put(f"more:{name}", json.dumps(setting))
    return Phrase(text, address)
