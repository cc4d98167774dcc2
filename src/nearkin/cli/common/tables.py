"""Write the running command's table, as the option ``--all-digits`` asks."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    import polars as pl

    from nearkin.models.base import NeighbourModel


def _remember(ctx: click.Context, param: click.Parameter, value: bool) -> None:
    ctx.meta["nearkin.all_digits"] = value


all_digits = click.option(
    "--all-digits",
    is_flag=True,
    expose_value=False,
    callback=_remember,
    help="In CSV, write computed numbers in full, not to 8 digits.",
)


def write_output(
    blocks: pl.DataFrame | Iterable[pl.DataFrame],
    output: str,
    as_json: bool = False,
    model: NeighbourModel | None = None,
    metadata: Mapping[str, Any] | None = None,
) -> None:
    """Write the running command's table, with the currencies of a model or a table's metadata."""
    from nearkin.app.result_tables import write_result

    context = click.get_current_context()
    in_full = bool(context.meta.get("nearkin.all_digits"))
    write_result(str(context.command.name), blocks, output, model, as_json, in_full, metadata)
