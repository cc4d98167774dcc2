"""Whether the GPU can serve a search, and if not, why."""

import os
from functools import cache
from importlib.util import find_spec

from nearkin._utils.errors import Message, Setting, notify, unknown
from nearkin.distances import Distance
from nearkin.distances.metrics import BuiltinDistance
from nearkin.distances.terms import COSINE, INNER, SQUARES, WHITENED

CUDA = "cuda"
"""The ``device`` that asks for a GPU, and the ``algorithm`` by which an `Index` is told so."""

_DEVICES = ("cpu", CUDA)
_SERVED = (SQUARES, COSINE, WHITENED, INNER)


def is_interpreted() -> bool:
    """Say whether Triton is set to run its kernels on the CPU, which is how they are tested."""
    return os.environ.get("TRITON_INTERPRET") == "1"


@cache
def missing_requirement() -> str | None:
    """Return what this machine lacks for a search on a GPU, or None if it lacks nothing."""
    for module, name in (("torch", "PyTorch"), ("triton", "Triton")):
        if find_spec(module) is None:
            return f"{name} is not installed; it comes with nearkin's extra 'gpu'"
    import torch

    if is_interpreted() or torch.cuda.is_available():
        return None
    if torch.version.cuda is None:
        return "this build of PyTorch has no CUDA support"
    return "PyTorch finds no NVIDIA GPU"


def algorithm_for(device: str, algorithm: str = "auto") -> str:
    """Return the ``algorithm`` that serves an estimator's ``device``. Raises if there is no GPU."""
    if device not in _DEVICES:
        raise unknown("device", device, _DEVICES)
    if device == CUDA and (missing := missing_requirement()):
        remedy = Setting("device", "cpu")
        raise ValueError(Message(f"The search cannot run on a GPU: {missing}. Pass ", remedy, "."))
    return CUDA if device == CUDA else algorithm


def obstacle(distance: Distance) -> str | None:
    """Return why the GPU cannot search by a distance, or None if it can."""
    if not isinstance(distance, BuiltinDistance) or distance.terms.formula not in _SERVED:
        return (
            "the GPU serves the Euclidean, cosine, inner product and Mahalanobis distances, "
            f"and not this {distance.name} distance"
        )
    return "the rows are sparse" if distance.is_sparse else missing_requirement()


def notify_cpu_used(reason: str) -> None:
    """Tell the user that a search which asked for the GPU runs on the CPU."""
    notify(f"The search runs on the CPU, because {reason}. The answers are the same.", "device")
