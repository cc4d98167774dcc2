"""A kind that is added to the registry, and fills several coordinates, acts as one column."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

import nearkin
from nearkin import KNNRegressor, TableEncoder
from nearkin.table import Summary
from nearkin.table.kinds import KINDS, Scaling, SummarisingKind
from nearkin.table.kinds.number import centres_and_divisors
from nearkin.table.summaries import Moments


def channels(labels):
    return np.reshape([list(bytes.fromhex(label[1:])) for label in labels], (-1, 3))


class ColourKind(SummarisingKind):
    """Cells such as "#ff8000", as three channels."""

    settings = ("gamma",)

    def coordinates(self, field, sources):
        column = field.as_text(sources[0].column)
        values = channels(column.levels.labels) ** field.parameters.get("gamma", 1.0)
        return np.vstack([values, np.full(3, np.nan)])[column.values]

    def summarise(self, field, sources):
        return Moments.of(self.coordinates(field, sources).T)

    def infer(self, field, tally):
        if all(label.startswith("#") for label in tally.levels.labels):
            return Moments.of(np.repeat(channels(tally.levels.labels), tally.counts, axis=0).T)
        return None

    def fit(self, field, statistics):
        return field._replace(parameters={**field.parameters, "brightest": statistics.high})

    def scale(self, field, statistics):
        centres, divisors = centres_and_divisors(field.scale, statistics, ())
        return Scaling(1 / divisors, centres)


@pytest.fixture(autouse=True)
def colour_kind(monkeypatch):
    monkeypatch.setitem(KINDS, "colour", ColourKind())


RANDOM = np.random.default_rng(0)
RGB = RANDOM.integers(0, 256, (40, 3))
REST = {"town": RANDOM.choice(["a", "b", "c"], 40).tolist(), "area": RANDOM.normal(size=40)}
Y = RANDOM.normal(size=40)
MISSING = np.isin(np.arange(40), [1, 7])
PAINT = [None if MISSING[row] else "#" + bytes(RGB[row].tolist()).hex() for row in range(40)]
TABLE = {"paint": PAINT, **REST}
WEIGHTED = {"paint": {"kind": "colour", "weight": 6}}

# The same table with a column for each channel, each with a third of the weight.
SPLIT = dict(zip("rgb", np.where(MISSING, np.nan, RGB.T), strict=True)) | REST
SPLIT_WEIGHTS = {channel: {"weight": 2} for channel in "rgb"}


def rows(table, chosen):
    return {name: values[chosen] for name, values in table.items()}


def test_the_column_map_gives_the_column_one_span():
    encoder = TableEncoder(WEIGHTED).fit(TABLE)
    assert [(span.name, span.block, span.width) for span in encoder.column_map_] == [
        ("paint", "numbers", 3),
        ("area", "numbers", 1),
        ("town", "codes", 1),
    ]
    points = encoder.points(TABLE)
    assert_allclose(encoder.column_map_.span("paint").values(points)[~MISSING], RGB[~MISSING])
    assert encoder.notes(points)[0].tolist() == [[flag, False, False] for flag in MISSING]
    assert [span.width for span in encoder.expanded_map_] == [3, 3, 1]
    assert encoder.get_feature_names_out()[:4].tolist() == [
        "paint_0",
        "paint_1",
        "paint_2",
        "town_a",
    ]
    assert_allclose(encoder.transform(TABLE), TableEncoder(SPLIT_WEIGHTS).fit_transform(SPLIT))


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "gower"])
def test_distances_equal_those_of_separate_columns_that_share_its_weight(metric):
    whole = KNNRegressor(metric=metric, columns=WEIGHTED).fit(TABLE, Y)
    split = KNNRegressor(metric=metric, columns=SPLIT_WEIGHTS).fit(SPLIT, Y)
    assert_allclose(whole.kneighbors(TABLE, 40)[0], split.kneighbors(SPLIT, 40)[0], atol=1e-12)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_an_explanation_gives_it_one_share_which_is_the_sum_of_its_coordinates(metric):
    def shares(table, columns):
        model = KNNRegressor(3, metric=metric, columns=columns).fit(
            rows(table, slice(8, 40)), Y[8:]
        )
        explanation = json.loads(model.explain(rows(table, slice(1))).to_json())
        return [neighbour["shares"] for neighbour in explanation[0]["neighbours"]]

    for whole, split in zip(shares(TABLE, WEIGHTED), shares(SPLIT, SPLIT_WEIGHTS), strict=True):
        split["paint"] = sum(split.pop(channel) for channel in "rgb")
        assert whole == pytest.approx(split)


def test_a_kind_can_recognise_its_columns_unasked():
    inferred, asked = TableEncoder().fit(TABLE), TableEncoder({"paint": "colour"}).fit(TABLE)
    assert inferred.field("paint").kind == "colour"
    assert_allclose(inferred.transform(TABLE), asked.transform(TABLE))


def test_summaries_of_parts_give_the_same_encoder():
    encoder = TableEncoder(WEIGHTED)
    parts = [encoder.summarise(rows(TABLE, part)) for part in (slice(15), slice(15, 40))]
    merged = encoder.fit_summary(Summary.merge(parts)).transform(TABLE)
    assert_allclose(merged, TableEncoder(WEIGHTED).fit_transform(TABLE))


def test_its_settings_and_what_it_learned_are_saved(tmp_path):
    model = KNNRegressor(columns={"paint": {"kind": "colour", "gamma": 0.5}}).fit(TABLE, Y)
    model.save(tmp_path / "model")
    loaded = nearkin.load(tmp_path / "model")
    assert_allclose(
        loaded.encoder_.field("paint").parameters["brightest"], RGB[~MISSING].max(0) ** 0.5
    )
    assert_allclose(loaded.predict(TABLE), model.predict(TABLE))


def test_another_kind_refuses_its_settings():
    with pytest.raises(ValueError, match="'gamma' only with the kind 'colour'"):
        TableEncoder({"area": {"gamma": 2}}).fit(TABLE)


def test_an_auto_model_gives_it_one_weight_and_one_line():
    model = nearkin.AutoKNNRegressor().fit(TABLE, Y + RGB[:, 0] / 30)
    assert sorted(model.column_weights_) == ["area", "paint", "town"]
    assert model.explain(rows(TABLE, slice(1))).columns.count("paint") == 1


def test_the_imputer_leaves_it_as_it_is():
    assert list(nearkin.KNNImputer().fit_transform(TABLE)["paint"]) == PAINT
