"""Keep a sharded model: a small model file, and beside it a folder with a file for each shard.

The workers write and read the shards, so they must all see that folder. The model file is written
last and names its own shards, so a save that fails leaves the former model whole.
"""

import os
import re
from copy import copy
from functools import partial
from pathlib import Path
from typing import Any

from nearkin.cluster.connection import ready, task
from nearkin.cluster.shards import Shard, Shards
from nearkin.cluster.training_set import ShardedTrainingSet
from nearkin.core.training_set import TrainingSet
from nearkin.files.archive import ModelFileError, write_archive
from nearkin.models.persistence.migration import read_state
from nearkin.models.persistence.saving import pack_aggregator, unpack_aggregator

_SHARD_FILE = re.compile(r"[0-9a-f]{32}-\d+\.shard")
_UNSHARED = "The workers and this machine must share that folder, at the same path."


def _files(path: str | os.PathLike[str], token: str, count: int) -> list[Path]:
    folder = Path(f"{Path(path).resolve()}.shards")
    return [folder / f"{token}-{number}.shard" for number in range(count)]


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a sharded model."""
    base: ShardedTrainingSet = model.training_set_
    state, shards = model.state(), base.shards
    state["shards"] = {
        "token": base.token,
        "sizes": shards.sizes,
        "checksums": shards.stamps,
        "payload_names": base.carried,
        "aggregator": base.digest and pack_aggregator(base.digest),
    }
    files = _files(path, base.token, len(shards))
    files[0].parent.mkdir(exist_ok=True)
    shards.map(partial(_write, base.template), files)
    if unseen := [file for file in files if not file.exists()]:
        raise FileNotFoundError(f"A worker wrote {str(unseen[0])!r}, not seen here. {_UNSHARED}")
    write_archive(path, state)
    for former in set(files[0].parent.iterdir()) - set(files):
        if _SHARD_FILE.fullmatch(former.name):
            former.unlink()


def _write(template: TrainingSet, file: Path, shard: Shard) -> None:
    if not file.parent.is_dir():
        raise FileNotFoundError(f"A worker cannot see {str(file.parent)!r}. {_UNSHARED}")
    assert shard.index is not None
    base = copy(template)
    base.table, base.points, base.index = shard.table, shard.points, shard.index
    write_archive(file, {"training_set": TrainingSet.state(base), "payload": shard.cargo})


def _read(file: Path, mapped: bool) -> Shard:
    if not file.exists():
        raise ModelFileError(
            f"A worker cannot find the shard {str(file)!r}. Keep a model file and its .shards "
            f"folder together. {_UNSHARED}"
        )
    state = read_state(file, mapped)
    base = TrainingSet.from_state(state["training_set"])
    return Shard(base.table, state["payload"], base.points, base.index)


def attach(
    model: Any, state: dict[str, Any], path: str | os.PathLike[str], client: Any, mapped: bool
) -> None:
    """Put a model that has been read from ``path`` in front of its shards."""
    files = _files(path, state["token"], len(state["sizes"]))
    reads = [task(partial(_read, file, mapped)) for file in files]
    shards = Shards(ready(client), reads, state["sizes"])
    if shards.stamps != state["checksums"]:
        raise ModelFileError(
            f"The shards in {str(files[0].parent)!r} are not those that were saved."
        )
    digest = state["aggregator"] and unpack_aggregator(state["aggregator"])
    model.training_set_ = ShardedTrainingSet(
        model._base, shards, digest, state["payload_names"], state["token"]
    )
