"""Without a card, these tests run the real kernels in Triton's interpreter."""

import os
from importlib.util import find_spec

import pytest

ON_CARD = os.environ.get("NEARKIN_TEST_GPU") == "1"  # set by `make test-gpu`

if not ON_CARD:
    os.environ["TRITON_INTERPRET"] = "1"


@pytest.fixture
def torch():
    if not ON_CARD and not (find_spec("torch") and find_spec("triton")):
        pytest.skip("needs PyTorch and Triton")
    import torch

    return torch
