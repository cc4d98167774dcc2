"""Which columns are identifiers, and which of those name an entity."""

import numpy as np
import pytest

from nearkin.table import Column, Summary, Table, TableEncoder
from nearkin.table.entities import entity_groups, entity_keys

ROWS = np.arange(200)


def fitted(name, values, **settings):
    return TableEncoder(**settings).fit({name: values, "x": np.sin(np.arange(len(values)))})


@pytest.mark.parametrize(
    "name",
    [
        *("EmployeeNumber", "employee_no", "Emp. No.", "MLS #", "MLS#", "Review #", "Kunden-Nr"),
        *("APN", "Parcel Number", "parcel", "account", "AcctNum", "SKU", "Kennel No.", "patientId"),
        *("CUSTOMERID", "policy_nbr", "Listing Key", "PIN"),
    ],
)
def test_identifiers_are_recognised_by_name(name):
    encoder = fitted(name, 10_000 + 7 * np.random.default_rng(0).permutation(200))
    assert encoder.identifiers_ == encoder.entities_ == [name]


@pytest.mark.parametrize(
    ("name", "values"),
    [
        *((name, ROWS % 7) for name in ("Number of rooms", "# Baths", "Baths #", "room_num")),
        *((name, ROWS + 1) for name in ("No. of staff", "Day number", "NumOrders", "面积")),
        ("education-num", ROWS % 16),
        ("Reynolds number", 10_000 + 37 * ROWS),
        ("follower_num", ROWS**2),
        ("comment_num", np.random.default_rng(0).geometric(0.05, 200)),
        ("account", 1000.25 + ROWS),
    ],
)
def test_counts_and_measurements_stay_numbers(name, values):
    field = fitted(name, values).field(name)
    assert (field.kind, field.used) == ("number", True)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("id", ROWS),
        ("Review #", ROWS[::-1] + 1),
        ("No.", ROWS + 1),
        ("id", [f"{row:04}" for row in ROWS]),
        ("id", ROWS[ROWS % 10 > 0]),
        ("Unnamed: 0", 5 * ROWS),
        ("index", ROWS % 100),
    ],
)
def test_a_counter_labels_rows_but_names_no_entity(name, values):
    encoder = fitted(name, values)
    assert (encoder.identifiers_, encoder.entities_) == ([name], [])


def test_an_identifier_with_few_values_on_many_rows_is_a_category():
    encoder = fitted("store_id", ROWS % 10)
    assert encoder.field("store_id").kind == "unordered"
    assert (encoder.entity_categories_, encoder.identifiers_) == (["store_id"], [])
    assert fitted("patient_id", ROWS // 4).entities_ == ["patient_id"]


def test_the_role_can_be_overruled():
    assert fitted("shop", ROWS % 10, columns={"shop": "identifier"}).entities_ == ["shop"]
    assert not fitted("patient_id", ROWS // 4, columns={"patient_id": "category"}).entities_
    for values, entity in (ROWS, True), (ROWS // 4, False):
        encoder = fitted("id", values, columns={"id": {"kind": "identifier", "entity": entity}})
        assert encoder.entities_ == ["id"] * entity


@pytest.mark.parametrize("columns", [None, {"id": "identifier"}])
@pytest.mark.parametrize("repeats", [1, 2])
def test_the_parts_of_a_table_give_the_role_of_the_whole(columns, repeats):
    ids = np.random.default_rng(0).permutation(6000) // repeats
    encoder = TableEncoder(columns)
    parts = [encoder.summarise({"id": part, "x": part / 7}) for part in np.split(ids, 3)]
    assert encoder.fit_summary(Summary.merge(parts)).entities_ == ["id"] * (repeats - 1)


def test_spellings_of_one_identifier_have_one_key():
    def keys(values):
        return entity_keys(Column.of(values)).tolist()

    assert keys(["007", "ab-1 ", "09-00-003-870"]) == keys(["7", "AB-1", "0900003870"])
    assert keys([7, 2**60 + 1, -3]) == keys(["7", str(2**60 + 1), "-3"])
    assert len(set(keys([2**60, 2**60 + 1]) + keys(["1-23", "12-3"]))) == 4


def test_rows_that_share_any_identifier_are_one_group():
    parcel, address = np.arange(40.0), np.arange(40)
    parcel[1], address[2], parcel[5:7] = 0, 1, np.nan
    groups = entity_groups(Table.of({"parcel": parcel, "address": address}), ["parcel", "address"])
    assert groups.columns == ("parcel", "address")
    assert groups.codes.tolist() == [0, 0, *range(38)]
    assert entity_groups(Table.of({"id": ROWS}), ["id"]) is None


def test_identifiers_that_cross_do_not_chain_every_row_together():
    table = Table.of({"user": ROWS // 5, "item": ROWS % 67})
    groups = entity_groups(table, ["item", "user"])
    assert (groups.columns, groups.codes.tolist()) == (("user",), (ROWS // 5).tolist())


def test_the_keys_of_many_identifiers_are_those_of_each_alone():
    labels = [
        " A-1",
        "a-1 ",
        "007",
        "7.0",
        "09-00-003-870",
        "9" * 25,
        "É  b",
        "e\u0301 B",
        "NA",
        "x\0",
    ]
    alone = [entity_keys(Column.of([label]))[0] for label in labels]
    for count in len(labels), len(labels) - 1:
        column = Column.of(labels[:count])
        np.testing.assert_array_equal(entity_keys(column.take(np.array([3, 0]))), [7, alone[0]])
        np.testing.assert_array_equal(entity_keys(column), alone[:count])
    assert (alone[0], alone[2], alone[4], alone[6]) == (alone[1], 7, 900003870, alone[7])
    assert len({alone[0], alone[5], alone[6], alone[9]}) == 4
