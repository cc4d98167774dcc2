"""Word the settings that a message names as command-line options."""

import json
import shlex
from collections.abc import Mapping

from nearkin._utils.display import printable
from nearkin._utils.errors import ROW_POSITION, Message, Setting

# Options that are not named like their argument.
_OPTIONS = {"gaps": "--gap", "k": "-k", "metric": "--distance", "cv": "--folds"}
# Arguments whose value a message quotes as a fact, and the word for each.
_QUANTITIES = {"n_neighbors": "k", "n_samples": "rows"}
# Values that the command line spells otherwise.
_TASKS = {"classification": "class", "regression": "value"}
# What the command line has in place of a class.
_INSTEAD = {"imputer": "`nearkin impute`"}


def for_the_shell(problem: object) -> str:
    """Return a message, an error or a notice as one line that is safe for a terminal.

    >>> for_the_shell(Message("If so, pass ", Setting("columns", {"zip code": "unordered"}), "."))
    "If so, pass --kind 'zip code=unordered'."
    """
    return printable(" ".join(Message.of(problem).worded(as_option).splitlines()))


def as_option(setting: Setting) -> str:
    """Return what to type for a setting.

    >>> as_option(Setting("date_order", "dmy")), as_option(Setting("header", False))
    ('--date-order dmy', '--no-header')
    """
    name, value = setting.name, setting.value
    if name == ROW_POSITION and isinstance(value, int):
        return f"row {value + 1}"
    if name in _INSTEAD:
        return _INSTEAD[name]
    if name in _QUANTITIES:
        return _QUANTITIES[name] if value is ... else f"{_QUANTITIES[name]}={value}"
    if name == "columns" and isinstance(value, Mapping):
        return _column_options(value)
    if name == "task" and isinstance(value, str):
        value = _TASKS.get(value, value)
    option = _OPTIONS.get(name, f"--{name.replace('_', '-')}")
    if value is ... or value is True:
        return option
    return f"--no-{option[2:]}" if value is False else shlex.join([option, str(value)])


def _column_options(columns: Mapping[str, object]) -> str:
    """Return the simplest options that stand for a ``columns`` argument."""
    if all(setting == "ignore" for setting in columns.values()):
        groups = columns if any("," in name for name in columns) else [",".join(columns)]
        return " ".join(shlex.join(["--ignore", names]) for names in groups)
    if len(columns) == 1:
        [(name, setting)] = columns.items()
        if isinstance(setting, str):
            return shlex.join(["--kind", f"{name}={setting}"])
        if isinstance(setting, Mapping):
            levels = setting.get("levels")
            if levels and not any("," in level for level in levels):
                return shlex.join(["--levels", f"{name}={','.join(levels)}"])
            if setting.keys() in ({"decimal"}, {"date_order"}):
                return as_option(Setting(*next(iter(setting.items()))))
    return shlex.join(["--columns", json.dumps(columns)])
