"""Open a model file. This sits above every estimator, since a file may hold any of them."""

import os
from typing import Any

import nearkin
from nearkin.files.archive import ModelFileError
from nearkin.models.persistence.migration import read_state
from nearkin.models.persistence.saving import Saved


def load(path: str | os.PathLike[str], client: Any = None, *, mmap: bool = False) -> Any:
    """Return the model that ``model.save(path)`` wrote, in this release or an earlier one.

    Nothing in the file is run, and the model does not depend on the file afterwards.

    Parameters
    ----------
    path : path-like
        The model file.
    client : Dask client, optional
        Its workers read a model that is in shards. By default, the current client.
    mmap : bool, default=False
        Map the file into memory, so that processes share one copy. While the model is in use the
        file must not be written to, as ``cp`` does: that changes answers or kills the process.
        Renaming another file over it, as ``save`` and ``mv`` do, is safe; Windows refuses it.

    Returns
    -------
    estimator
        Fitted, and of the class that was saved.

    Raises
    ------
    ValueError
        If the file is damaged, is no model file, or comes from a newer nearkin.

    See Also
    --------
    KNNRegressor.save : Write a model file. Every estimator that holds rows has this method.

    Examples
    --------
    >>> import tempfile
    >>> from nearkin import KNNRegressor, load
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     KNNRegressor(1).fit([[0], [9]], [10, 20]).save(f"{folder}/m.nearkin")
    ...     load(f"{folder}/m.nearkin").predict([[8]])
    array([20.])
    """
    state = read_state(path, mmap)
    name = str(state.get("class"))
    kind = getattr(nearkin, name) if name in nearkin.__all__ else None
    if not (isinstance(kind, type) and issubclass(kind, Saved)):
        raise ModelFileError(
            f"The model file {os.fspath(path)!r} holds a {name!r}, which is no model of nearkin "
            f"{nearkin.__version__}. Upgrade nearkin, or fit the model again."
        )
    try:
        model: Any = kind.from_state(state)  # the file decides its class
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise ModelFileError(
            f"The model file {os.fspath(path)!r} is damaged: it does not describe a {name} "
            f"({error!r}). Copy it again, or fit the model again."
        ) from error
    if "shards" in state:
        from nearkin.models.persistence.sharded import attach_shards

        attach_shards(model, state["shards"], path, client, mmap)
    return model
