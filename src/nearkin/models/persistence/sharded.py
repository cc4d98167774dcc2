"""Keep a sharded model: a small model file, and beside it a folder with a file for each shard.

The workers write and read the shards, so they must all see that folder. The model file is written
last and names its own shards, so a save that fails leaves the former model whole.
"""

import os
import re
from copy import copy
from functools import partial
from pathlib import Path

from nearkin._utils.stored import State
from nearkin.cluster.connection import Client, ready, task
from nearkin.cluster.shards import Shard, Shards
from nearkin.cluster.training_set import ShardedTrainingSet
from nearkin.core.fitted import HasSnapshot
from nearkin.core.source import NeighborSource
from nearkin.core.training_set import TrainingSet, in_memory
from nearkin.files.archive import ModelFileError, write_archive
from nearkin.models.persistence.migration import read_state
from nearkin.models.persistence.saving import pack_aggregator, unpack_aggregator

_SHARD_FILE = re.compile(r"[0-9a-f]{32}-\d+\.shard")
_UNSHARED = "The workers and this machine must share that folder, at the same path."


def _files(path: str | os.PathLike[str], token: str, count: int) -> list[Path]:
    folder = Path(f"{Path(path).resolve()}.shards")
    return [folder / f"{token}-{number}.shard" for number in range(count)]


def save_sharded(base: NeighborSource, state: State, path: str | os.PathLike[str]) -> None:
    """Write the shards of a model's training set, and then the model's ``state``."""
    assert isinstance(base, ShardedTrainingSet)
    shards, summary = base.shards, base.target_summary
    state["shards"] = {
        "token": base.token,
        "sizes": shards.sizes,
        "checksums": shards.checksums,
        "aggregator": summary and pack_aggregator(summary),
    } | ({"one_per": base.one_per} if base.one_per else {})
    files = _files(path, base.token, len(shards))
    files[0].parent.mkdir(exist_ok=True)
    shards.map(partial(_write, base.local), files)
    if unseen := [file for file in files if not file.exists()]:
        raise FileNotFoundError(f"A worker wrote {str(unseen[0])!r}, not seen here. {_UNSHARED}")
    write_archive(path, state)
    for former in set(files[0].parent.iterdir()) - set(files):
        if _SHARD_FILE.fullmatch(former.name):
            former.unlink()


def _write(local: TrainingSet, file: Path, shard: Shard) -> None:
    if not file.parent.is_dir():
        raise FileNotFoundError(f"A worker cannot see {str(file.parent)!r}. {_UNSHARED}")
    assert shard.index is not None
    base = copy(local)
    base.table, base.indexed_points, base.index = shard.table, shard.indexed_points, shard.index
    write_archive(file, {"training_set": TrainingSet.state(base), "payload": shard.payload})


def _read(local: TrainingSet | None, file: Path, mapped: bool) -> Shard:
    if not file.exists():
        raise ModelFileError(
            f"A worker cannot find the shard {str(file)!r}. Keep a model file and its .shards "
            f"folder together. {_UNSHARED}"
        )
    state = read_state(file, mapped)
    base = TrainingSet.from_state(state["training_set"])
    points = base.points if local is None else local.encode(base.table, notify=False)
    return Shard(base.table, state["payload"], points, base.indexed_points, base.index)


def attach_shards(
    model: HasSnapshot, state: State, path: str | os.PathLike[str], client: Client, mapped: bool
) -> None:
    """Have the workers read the shards of a model that has been read from ``path``."""
    local, files = in_memory(model.training_set_), _files(path, state["token"], len(state["sizes"]))
    embeds = local.points is not local.indexed_points  # a file holds only the indexed points
    reads = [task(partial(_read, local if embeds else None, file, mapped)) for file in files]
    shards = Shards(ready(client), reads, state["sizes"])
    if shards.checksums != state["checksums"]:
        raise ModelFileError(
            f"The shards in {str(files[0].parent)!r} are not those that were saved."
        )
    summary = state["aggregator"] and unpack_aggregator(state["aggregator"])
    source = ShardedTrainingSet(local, shards, state["token"], summary)
    source.one_per, model.training_set_ = state.get("one_per"), source
