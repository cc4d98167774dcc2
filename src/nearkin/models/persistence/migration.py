"""Convert what a file of format 1 holds into format 2, which is all that the other code reads.

This works on plain dicts and arrays, and imports no class of the model. Format 1 is frozen, so each
name that is read here is too. What is returned must follow docs/model-format.md: whoever adds a
stored field gives it here the value with which a format 1 model answers as it was fitted to.
"""

import os

import numpy as np

from nearkin._utils.stored import State
from nearkin.files.archive import read_archive
from nearkin.models.persistence.migration_auto import migrate_auto

_FORMULAS = (
    *("squares", "absolute", "power", "largest", "unequal"),
    *("gower", "cosine", "jaccard", "whitened"),
)


def read_state(path: str | os.PathLike[str], mapped: bool = False) -> State:
    """Return what a model file or a shard file of any format holds, in the current format."""
    return read_archive(path, mapped, upgrades={1: migrate_format_1})


def migrate_format_1(old: State) -> State:
    """Return the state of a model file or of a shard file of format 1 as format 2 has it."""
    if "cargo" in old:
        return {"training_set": _training_set(old["casebase"]), "payload": old["cargo"]}
    new = {"class": old["class"], "params": old["params"], "fitted": _fitted(old["fitted"])}
    if "shards" in old:
        new["shards"] = _shards(old["shards"])
    return new


def _renamed(old: State, **names: str) -> State:
    """Return a copy with some keys changed, each given as ``new="old"``. They may be absent."""
    new_names = {old_name: new_name for new_name, old_name in names.items()}
    return {new_names.get(name, name): value for name, value in old.items()}


def _fitted(old: State) -> State:
    new = _renamed(old, training_set="casebase", aggregator="voter", single_output="flat")
    new["training_set"] = _training_set(old["casebase"])
    if "voter" in old:
        new["aggregator"] = _aggregator(old["voter"])
    if any(name == "styles" for name, _ in old["metadata"]["dict"]):
        # The command line fitted it, and read a workbook's times and durations as dates.
        new["metadata"] = {"dict": [*old["metadata"]["dict"], ["times_as_dates", True]]}
    if "made" in old:  # KNNFeatures
        new["n_neighbors"], new["features"], new["target_names"] = new.pop("made")
    return new


def _aggregator(old: State) -> State:
    new = _renamed(old, kernel="weights", n_dimensions="dimensions", sample_weight="row_weights")
    return new | {"kind": "vote" if "labels" in old else "mean"}


def _shards(old: State) -> State:
    new = _renamed(old, checksums="stamps", aggregator="digest")
    del new["carried"]
    return new | {"aggregator": old["digest"] and _aggregator(old["digest"])}


def _training_set(old: State) -> State:
    blocks = zip(("numbers", "codes", "places", "constraint_keys"), old["points"], strict=True)
    new = {
        "encoder": {
            "parameters": old["encoder"]["parameters"],
            "layout": _schema(old["encoder"]["layout"]),
        },
        "table": old["table"],
        "points": {name: _block(block) for name, block in blocks},
        "distance": _distance(old["distance"]),
        "constraints": [{"kind": kind, "amount": amount} for kind, amount in old["rules"]],
        "algorithm": old["algorithm"],
        "one_hot": old["expanded"],
        "index_cache": None,
    }
    if "reranking" in old:
        new["reranking"] = _renamed(old["reranking"], distance="measure")
        new["reranking"]["distance"] = _renamed(old["reranking"]["measure"], deskew="straighten")
    if "lesson" in old:
        new |= migrate_auto(old)
    return new


def _block(old: np.ndarray | State) -> np.ndarray | State:
    if isinstance(old, np.ndarray):
        return old
    data, indices, indptr = old["parts"]
    return {"data": data, "indices": indices, "indptr": indptr, "shape": old["shape"]}


def _schema(old: State) -> State:
    new = _renamed(
        old,
        n_columns="width",
        columns="fields",
        level_centres="shares",
        constraint_keys="keys",
        scale="method",
    )
    new["columns"] = {position: _column(column) for position, column in old["fields"].items()}
    new["constraint_keys"] = [{"column": column, "form": form} for column, form in old["keys"]]
    return new


def _column(old: State) -> State:
    new = _renamed(old, reason="why", text_format="style", like_postal_codes="like_codes")
    return new | {"names_entities": False, "counts_rows": False, "parameters": {}}


def _distance(old: State) -> State:
    if "terms" not in old:
        return old | {"kind": "function"}
    terms = _renamed(old["terms"], formula="kind", has_missing="gaps", unseen_terms="unseen")
    terms["formula"] = _FORMULAS[terms["formula"]]
    missing = _renamed(old["gaps"], listed_columns="listed", frequencies="shares")
    return _renamed(old, missing="gaps") | {"kind": "builtin", "terms": terms, "missing": missing}
