"""A model reads later files in the units, and with the placeholders, of its training file."""

from pathlib import Path

import numpy as np
import pytest

import nearkin


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_single_case_is_converted_to_the_training_unit(run):
    rows = [f"{size}GB,{size}" for size in range(24, 2100, 50)]
    Path("disks.csv").write_text("\n".join(["disk,price", *rows, "ask,5"]))
    Path("case.csv").write_text("disk\n1TB\n")
    assert "'ask' (1 cell" in run("fit disks.csv -t price -k 1 -o disks.nk").err
    assert "1024" in run("predict disks.nk case.csv").out
    assert "1024" in run("predict disks.nk --set disk=1TB").out.replace(",", "")
    model = nearkin.load("disks.nk")
    assert model.predict({"disk": ["1TB"]}) == [1024]
    assert np.isnan(model.encoder_.transform({"disk": ["ask"]})).all()


def test_a_period_follows_the_kind_and_a_duration_is_a_target(run):
    Path("legs.csv").write_text("x,takes\n5,1h 5m\n180,2h 0m\n330,3h 0m\n")
    fitted = run("fit legs.csv -t takes --task value --kind x=cyclic:360 -k 1 -o legs.nk")
    assert "minutes" in fitted.err
    assert nearkin.load("legs.nk").predict({"x": [359]}) == [65]
