"""Give estimators `save`, and convert their arguments and labels to values that JSON can hold."""

import datetime as dt
import os
from collections.abc import Callable, Mapping
from decimal import Decimal
from importlib import import_module
from numbers import Real
from typing import Any, Self
from uuid import UUID

import numpy as np
from sklearn.utils.validation import check_is_fitted

from nearkin._utils.stored import State, StoredFields
from nearkin.core.aggregation import Aggregator, MeanAggregator, VoteAggregator

_AS_TEXT: dict[str, tuple[type, Callable[[str], Any]]] = {
    "datetime": (dt.datetime, dt.datetime.fromisoformat),  # before date, which it is a kind of
    "date": (dt.date, dt.date.fromisoformat),
    "time": (dt.time, dt.time.fromisoformat),
    "decimal": (Decimal, Decimal),
    "uuid": (UUID, UUID),
}
_REBUILD: dict[str, Callable[[Any], Any]] = {
    **{tag: parse for tag, (_, parse) in _AS_TEXT.items()},
    "dict": lambda pairs: {unpack(key): unpack(value) for key, value in pairs},
    "tuple": lambda items: tuple(map(unpack, items)),
    "objects": lambda items: np.fromiter(map(unpack, items), object, len(items)),
    "timedelta": lambda parts: dt.timedelta(*parts),
    "scalar": lambda array: array[0],
    "bytes": bytes.fromhex,
    "interval": lambda parts: import_module("pandas").Interval(*map(unpack, parts)),
}

_SHARED = {"kernel": "weights", "n_dimensions": "dimensions", "sample_weight": "row_weights"}
_STORED_MEAN = StoredFields(**_SHARED, targets="targets")
_STORED_VOTE = StoredFields(
    **_SHARED,
    labels="labels",
    classes="classes",
    class_weight="class_weight",
    tie_break="tie_break",
)


class Saved:
    """Gives an estimator `save`. It supplies ``_state`` and ``_restore`` for what `fit` learned."""

    get_params: Callable[..., dict[str, Any]]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model, with its training rows and its built index, for `nearkin.load`.

        The file appears whole or not at all, and holds no pickle. A model that holds a user's
        function is refused.

        Parameters
        ----------
        path : path-like
            The file to write. One that exists is replaced.

        See Also
        --------
        nearkin.load : Open a model file.

        Examples
        --------
        >>> import os, tempfile
        >>> from nearkin import KNNRegressor
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     KNNRegressor(1).fit([[0], [9]], [10, 20]).save(f"{folder}/homes.nearkin")
        ...     os.listdir(folder)
        ['homes.nearkin']
        """
        from nearkin.files.archive import write_archive

        check_is_fitted(self)
        write_archive(path, self.state())

    def state(self) -> dict[str, Any]:
        """Return the fitted model as nested dicts of plain values and arrays."""
        name = type(self).__name__
        if not type(self).__module__.startswith("nearkin."):
            raise TypeError(
                f"A model file holds no code, so it cannot hold the class {name}. Use pickle."
            )
        params = {name: pack(value, name) for name, value in self._saved_params().items()}
        return {"class": name, "params": params, "fitted": self._state()}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        """Return the model that `state` described."""
        model = cls(**{name: unpack(value) for name, value in state["params"].items()})
        model._restore(state["fitted"])
        return model

    def _saved_params(self) -> dict[str, Any]:
        return self.get_params(deep=False)

    def _state(self) -> dict[str, Any]:
        raise NotImplementedError

    def _restore(self, state: dict[str, Any]) -> None:
        raise NotImplementedError


def pack_aggregator(aggregator: Aggregator) -> State:
    """Return an aggregator as a model file holds it."""
    is_vote = isinstance(aggregator, VoteAggregator)
    stored = _STORED_VOTE if is_vote else _STORED_MEAN
    values = stored.of(aggregator)
    # An error names the estimator's parameter, which for the kernel is `weights`.
    packed = {name: pack(values[name], "weights" if name == "kernel" else name) for name in values}
    return packed | {"kind": "vote" if is_vote else "mean"}


def unpack_aggregator(state: State) -> VoteAggregator | MeanAggregator:
    """Return what `pack_aggregator` was given."""
    values = {name: unpack(value) for name, value in state.items()}
    if state["kind"] == "vote":
        return VoteAggregator(**_STORED_VOTE.arguments(values))
    return MeanAggregator(**_STORED_MEAN.arguments(values))


def pack(value: Any, name: str) -> Any:
    """Return a parameter or a label in a form that a model file holds and `unpack` reverses."""
    if isinstance(value, np.datetime64 | np.timedelta64):
        return {"scalar": np.array([value])}
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or type(value) in (str, int, float, bool):
        return value
    if isinstance(value, Mapping):
        return {"dict": [[pack(key, name), pack(item, name)] for key, item in value.items()]}
    if isinstance(value, tuple):
        return {"tuple": [pack(item, name) for item in value]}
    if isinstance(value, list | set | frozenset | range):
        return [pack(item, name) for item in value]
    if isinstance(value, dt.timedelta):
        return {"timedelta": [value.days, value.seconds, value.microseconds]}
    if isinstance(value, bytes):
        return {"bytes": value.hex()}
    if type(value).__name__ == "Interval" and isinstance(getattr(value, "left", None), Real):
        return {"interval": [pack(part, name) for part in (value.left, value.right, value.closed)]}
    for tag, (kind, _) in _AS_TEXT.items():
        if isinstance(value, kind):
            return {tag: str(value)}
    if hasattr(value, "__array__"):
        array = np.asarray(value)
        return {"objects": pack(array.tolist(), name)} if array.dtype.hasobject else array
    what = "function" if callable(value) else type(value).__name__
    raise TypeError(
        f"This model cannot be saved: its `{name}` holds a {what} of yours, {value!r}, and a model "
        "file holds no code. Use a built-in choice or plain values, or pickle the model."
    )


def unpack(value: Any) -> Any:
    """Return what `pack` was given."""
    if isinstance(value, list):
        return [unpack(item) for item in value]
    if isinstance(value, dict):
        [(tag, content)] = value.items()
        return _REBUILD[tag](content)
    return value
