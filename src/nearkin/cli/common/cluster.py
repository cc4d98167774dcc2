"""The option ``--cluster``."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import click


def on_cluster(function: Callable[..., Any]) -> Callable[..., Any]:
    """Give a command ``--cluster``, and run it with that cluster's client as the current one."""

    @wraps(function)
    def run(cluster: str | None, **values: Any) -> Any:
        if cluster is None:
            return function(**values)
        from nearkin.cluster.connection import connect

        with connect(cluster):
            return function(**values)

    help = "Work on the Dask scheduler at this address; local starts one on this machine."
    return click.option("--cluster", metavar="ADDRESS", help=help)(run)


def clustered() -> bool:
    """Say whether the command was given ``--cluster``."""
    return click.get_current_context().params["cluster"] is not None
