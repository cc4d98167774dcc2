"""Give a date to cases that have not happened yet, such as homes that are not yet sold."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from nearkin._utils.errors import Message, Setting
from nearkin.app.option_groups import RequestError
from nearkin.app.training_file import source_columns
from nearkin.core.constraints import Constraints
from nearkin.files.options import ReadOptions
from nearkin.table.parsing import AmbiguousSpellingError, read_dates

if TYPE_CHECKING:
    from nearkin.models.base import NeighbourModel

_YEARS = frozenset(range(1800, 2200))
_SAMPLED_ROWS = 100


def _time_columns(model: NeighbourModel) -> list[str]:
    """Return the fitted columns by which constraints compare a case's time."""
    constraints = Constraints.of(model)
    time_columns = [name for name, _ in Constraints(before=constraints.before).keys()]  # noqa: SIM118
    near = [name for name in constraints.within or () if isinstance(name, str)]
    return time_columns + [name for name in near if model.encoder_.field(name).kind == "date"]


def missing_dates(model: NeighbourModel, given: list[str]) -> list[str]:
    """Return the date columns that the cases lack, if they lack no other column."""
    dates = [name for name in _time_columns(model) if model.encoder_.field(name).kind == "date"]
    absent = [name for name in source_columns(model, dates) if name not in given]
    used = source_columns(model, model.encoder_.names_)
    return list(dict.fromkeys(absent)) if {*given, *absent}.issuperset(used) else []


def dating_cells(model: NeighbourModel, as_of: str, reading: ReadOptions) -> dict[str, str]:
    """Return, by column, the cells that give a case this date.

    The columns are those that the constraints compare, or else the model's only date column.
    """
    order = reading.date_order or model.metadata_.get("styles", {}).get("date_order")
    try:
        dates_read = read_dates([as_of], "as of", date_order=order, required=True)
    except AmbiguousSpellingError:
        raise
    except ValueError:  # its advice is for the cell of a file
        dates_read = None
    if dates_read is None or (moment := dates_read.values.item()) is None:
        raise RequestError(Setting("as_of"), f" must be a date such as 2025-03-04; got {as_of!r}.")
    field, time_columns = model.encoder_.field, _time_columns(model)
    dates = [name for name in model.encoder_.names_ if field(name).kind == "date"]
    if not time_columns and len(dates) != 1:
        having = f"the dates {', '.join(dates)}" if dates else "no date column"
        problem = f" dates a case, but the model has {having}. Use "
        raise ValueError(Message(Setting("as_of"), problem, Setting("set", "COL=VALUE"), "."))
    cells: dict[str, object] = {}
    sample = model.training_set_.take(np.arange(min(_SAMPLED_ROWS, model.n_samples_fit_)))
    for column in map(field, time_columns or dates):
        if column.sources:
            cells |= dict(zip(column.sources, moment.timetuple(), strict=False))
        elif column.kind == "date":
            cells[column.name] = moment
        elif _YEARS.issuperset(filter(None, sample[column.name].display())):
            cells[column.name] = moment.year
        else:
            problem = f"{column.name!r} holds no dates or years. Give it with "
            raise ValueError(Message(problem, Setting("set"), "."))
    return {name: str(value) for name, value in cells.items()}
