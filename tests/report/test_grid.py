"""The comparison grid: what is printed adds up, and every kind of model gets one."""

import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest
from python_calamine import CalamineWorkbook
from scipy import sparse

from nearkin import (
    AutoKNNClassifier,
    AutoKNNRegressor,
    KNNClassifier,
    KNNRegressor,
    NearestNeighbors,
    sample_path,
)
from nearkin.report import write_report, write_workbook
from nearkin.report.grid import comparison_grids
from nearkin.report.html import explanations_page
from nearkin.report.workbook import workbook_bytes
from nearkin.table.places import kilometres_apart

pytestmark = pytest.mark.filterwarnings("ignore::nearkin._utils.errors.NearkinWarning")

random = np.random.default_rng(0)


def number(text):
    return float(re.sub(r"[^\d.-]", "", text.replace("\u2212", "-")) or 0)


@pytest.fixture(scope="module")
def homes():
    table = pl.read_csv(sample_path("ames"))[:300]
    rows = pl.int_range(pl.len())
    table = table.with_columns(parcel_id=rows * 7 + 1000, address=pl.format("{} Elm St", rows))
    prices = table.drop_in_place("Sale_Price")
    return AutoKNNRegressor().fit(table[5:], prices[5:]), table[:5], table[5:]


def test_what_is_printed_adds_up_and_has_the_same_rows_for_every_case(homes):
    model, cases, _ = homes
    explanation = model.explain(cases, top=5)
    grids = comparison_grids(explanation, currency="$")
    assert len({tuple(row.label for row in grid.rows) for grid in grids}) == 1
    for grid, one in zip(grids, explanation, strict=True):
        rows = {row.role: row for row in grid.rows}
        printed = {role: [number(cell.text) for cell in row.amounts] for role, row in rows.items()}
        features = [row.amounts for row in grid.rows if row.role == "feature"]
        adjustments = np.array([[number(cell.text) for cell in row] for row in features])
        assert len(features) == 24
        assert adjustments.sum(0).tolist() == printed["net"]
        assert np.abs(adjustments).sum(0).tolist() == printed["gross"]
        assert np.add(printed["outcome"], printed["net"]).tolist() == printed["adjusted"]
        assert printed["adjusted"] == one.adjusted[:, 0].round().tolist()
        gross = [100 * cell.value for cell in rows["gross"].values]
        assert gross == pytest.approx(one.gross_adjustment[:, 0])
        value = round(one.predictions[0])
        assert sum(number(share.contribution.text) for share in grid.reconciliation) == value
        assert sum(number(amount) for _, amount in grid.reasons[:-1]) == value
        assert grid.result == f"${float(f'{value:.3g}'):,.0f}"


def test_the_page_is_headed_by_addresses_lists_overrides_and_has_none_of_our_words(homes):
    model, cases, _ = homes
    case = cases[0].with_columns(Neighborhood=pl.lit("Atlantis"), Lot_Area=None)
    explanation = model.explain(
        case, n_neighbors=3, include=[1700], without=[1035], rates={"Gr_Liv_Area": 45}
    )
    (grid,) = comparison_grids(explanation)
    assert grid.title == "0 Elm St"
    assert [one.heading for one in grid.comparables if one.forced] == ["100 Elm St"]
    (area,) = (row for row in grid.rows if row.label == "Gr_Liv_Area ◆")
    differences = [area.subject.value - cell.value for cell in area.values]
    assert [number(cell.text) for cell in area.amounts] == [45 * one for one in differences]
    body = explanations_page(explanation).partition("</style>")[2]
    assert "Struck out: parcel_id 1035." in body
    assert not re.search(r" style=|<script|target|adds|% set|training|neighbour\b|level", body)


def test_every_comparable_that_carries_weight_is_on_the_page_and_in_the_workbook(homes, tmp_path):
    model, cases, sales = homes
    explanation, every = model.explain(cases[0], top=3), model.explain(cases[0], top=None)
    addresses = sales["address"][every.rows].to_list()
    assert len(addresses) > 3
    (grid,) = comparison_grids(explanation, most_others=200)
    assert [one.heading for one in (*grid.comparables, *grid.others)] == addresses
    assert [share.group for share in grid.reconciliation] == ["listed", "others"]
    parts = [one.weight.value * one.adjusted.value for one in grid.others]
    assert parts == pytest.approx(every.contributions[3:, 0])
    page = explanations_page(model.explain(cases[0]))
    write_workbook(tmp_path / "grid.xlsx", explanation)
    book = CalamineWorkbook.from_path(tmp_path / "grid.xlsx")
    cells = str(book.get_sheet_by_index(0, load_merged_cells=False).to_python())
    assert all(f">{address}<" in page and address in cells for address in addresses)
    (short,) = comparison_grids(explanation, most_others=1)
    assert [share.group for share in short.reconciliation] == ["listed", "others", "rest"]
    assert sum(share.contribution.value for share in short.reconciliation) == pytest.approx(
        every.predictions[0]
    )


def test_an_adjustment_is_its_difference_times_the_rate_beside_it(homes):
    model, cases, _ = homes
    (grid,) = comparison_grids(model.explain(cases[0], rates={"Lot_Area": 0.5}), currency="$")
    rows = {row.label: row for row in grid.rows if row.rates}
    for row in rows.values():
        for value, amount, rate in zip(row.values, row.amounts, row.rates, strict=True):
            if rate.text:
                assert (row.subject.value - value.value) * rate.value == pytest.approx(amount.value)
    assert {rate.text for rate in rows["Lot_Area ◆"].rates} == {"$0.50"}
    assert "Lot_Area ◆: +0.5 per unit, set by the preparer." in grid.basis
    assert any(re.match("Year_Built: .* per year", sentence) for sentence in grid.basis)


def test_the_map_is_true_to_its_scale_bar_and_its_markers_do_not_overlap(homes):
    model, cases, sales = homes
    (grid,) = comparison_grids(model.explain(cases[0]))
    drawn, place = grid.map, ["Latitude", "Longitude"]
    rows = [one.row for one in grid.comparables]
    apart = kilometres_apart(sales[rows][place].to_numpy(), cases[0][place].to_numpy())
    length, unit = drawn.bar_label.split()
    per_km = drawn.bar_length / float(length) / (1 if unit == "km" else 1.609344)
    offsets = np.array([(one.x, one.y) for one in drawn.markers]) - drawn.subject
    assert np.hypot(*offsets.T) == pytest.approx(apart * per_km, abs=0.5)
    labels = np.array([(one.label_x, one.label_y) for one in drawn.markers])
    assert np.sort(np.linalg.norm(labels[:, None] - labels, axis=2))[:, 1].min() >= 17
    assert drawn.others.count("M") > len(rows)


def test_a_classifiers_grid_adds_up_to_the_probability_of_the_positive_class():
    staff = pl.read_csv(sample_path("attrition"))[:300]
    left = staff.drop_in_place("Attrition")
    model = AutoKNNClassifier(positive="Yes", threshold=0.2).fit(staff[1:], left[1:])
    (grid,) = comparison_grids(model.explain(staff[0]))
    probability = model.predict_proba(staff[0])[0, 1]
    assert grid.facts[:2] == [f"Probability of Yes: {probability:.1%}", "Cut-off: 20.0%"]
    parts = [share.mean.value * share.weight.value for share in grid.reconciliation]
    assert sum(parts) == pytest.approx(probability)


X = random.normal(size=(40, 3))
RADIANS = X[:, :2] / 100
MIXED = {"x": [None, *X[1:, 0]], "ok": X[:, 1] > 0, "day": np.datetime64("2020") + np.arange(40)}


@pytest.mark.parametrize(
    ("model", "table", "y"),
    [
        (KNNRegressor(3), X, X[:, :2]),
        (KNNRegressor(3), sparse.csr_array(X), np.zeros(40)),
        (KNNRegressor(3, metric="haversine"), RADIANS, 1e-9 * X[:, 0]),
        (KNNRegressor(3, columns={1: "ignore"}), X * 1e90, 1e90 * X[:, 0]),
        (KNNRegressor(3, before="day"), MIXED, X[:, 0]),
        (KNNClassifier(3), random.normal(size=(40, 200)), np.arange(40) % 7),
        (NearestNeighbors(3), {"lat": [42.0] * 40, "lon": [None, *[-93.0] * 39]}, None),
        (AutoKNNRegressor(), MIXED, X[:, 0]),
        (AutoKNNRegressor(), X[:9], X[:9, 0]),
        (AutoKNNClassifier(), {"v": X.tolist(), "x": X[:, 0]}, np.arange(40) % 3),
        (AutoKNNClassifier(), X, X[:, 0] > 0),
    ],
)
def test_any_model_gets_a_page_and_a_workbook(model, table, y):
    explanation = model.fit(table, y).explain(table)[:3]
    body = explanations_page(explanation).partition("</style>")[2]
    assert body.count("<section") == 3
    assert not re.search(r"\b(nan|None|inf)\b", body)
    assert workbook_bytes(explanation).startswith(b"PK")
    assert "no cases" in explanations_page(explanation[:0])


def test_users_text_is_no_formula_in_the_grid(tmp_path):
    formula = "=HYPERLINK(A1)'[x]"
    table = {"name": [f"{formula}{at}" for at in range(40)], formula: [formula, "+1+1"] * 20}
    model = KNNClassifier(2, columns={"name": "identifier"}).fit(table, [formula, "@x"] * 20)
    write_workbook(tmp_path / "grid.xlsx", model.explain(table)[:2])
    book = CalamineWorkbook.from_path(tmp_path / "grid.xlsx")
    rows = book.get_sheet_by_index(1, load_merged_cells=False).to_python()
    assert [formula] * 3 in [row[:3] for row in rows]
    assert rows[3][1] == f"{formula}0"


def test_reports_can_be_written_on_several_threads(tmp_path):
    table = {"面積": X[:, 0], "x": X[:, 1]}
    model = KNNRegressor(3).fit(table, X[:, 0])
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda name: write_report(tmp_path / name, model, table, X[:, 0]), "ab"))
    assert (tmp_path / "a").read_text("utf-8") == (tmp_path / "b").read_text("utf-8")


def test_a_shared_name_heads_no_case_and_a_hidden_identifier_is_in_no_note():
    table = {
        "staff_id": [f"S{at}" for at in range(40)],
        "tax_id": [f"T-{at // 2}" for at in range(40)],
        "manager name": ["Ann", "Bo"] * 20,
        "x": np.arange(40.0),
    }
    columns = {"manager name": "label", "tax_id": "identifier"}
    explanation = KNNRegressor(4, columns=columns).fit(table, X[:, 0]).explain({"x": [8.6]})
    assert comparison_grids(explanation)[0].comparables[0].heading == "staff_id S9"
    assert "T-4" in str(explanation.to_dict()[0]["notes"])
    assert "T-4" not in explanations_page(explanation)


def test_notes_name_rows_by_the_identifier_that_is_shown():
    table = {name: [f"{name}-{at}" for at in range(40)] for name in ("tax_id", "parcel_id")}
    table["x"] = np.arange(40.0)
    model = KNNRegressor().fit(table, X[:, 0])
    model.metadata_ = {"listed": ["parcel_id"]}
    overrides = {"without": "parcel_id-5", "include": "parcel_id-7", "leave_out": [9]}
    page = explanations_page(model.explain({"x": [9.0]}, **overrides))
    assert "Struck out: parcel_id parcel_id-5" in page
    assert "tax_id" not in page
