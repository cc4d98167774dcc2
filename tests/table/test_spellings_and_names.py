"""Other spellings of one category, and names or addresses that only look like categories."""

import numpy as np
import pytest

from nearkin import KNNRegressor, NearkinWarning, TableEncoder
from nearkin.table.formatting import NumberFormat, in_unit


@pytest.mark.parametrize(
    ("usual", "other"),
    [("Red", "\uff32\uff45\uff44"), ("Red", "Re\u200bd"), ("ガス", "\uff76\uff9e\uff7d")],
)
def test_width_and_invisible_marks_make_no_level(usual, other):
    with pytest.warns(NearkinWarning, match="differ only in spelling"):
        encoder = TableEncoder().fit({"kind": [usual, usual, other, "Blue"]})
    assert encoder.field("kind").levels.labels == ["Blue", usual]
    clean = TableEncoder().fit({"kind": [usual, "Blue"]})
    assert clean.transform({"kind": [other]}).tolist() == [[0, 1]]


def test_spellings_of_yes_and_no_are_two_levels():
    table = {"parking": ["Yes", "Yes", "Y", "TRUE", "No", "No", "n"]}
    with pytest.warns(NearkinWarning, match="differ only in spelling"):
        model = KNNRegressor(4).fit(table, [1, 2, 3, 6, 9, 9, 9])
    assert model.encoder_.field("parking").levels.labels == ["No", "Yes"]
    assert model.predict({"parking": ["1"]}).tolist() == [3]
    assert model.predict({"parking": ["No"]}, among="parking=yes").tolist() == [3]


def test_letters_among_other_codes_are_not_answers():
    encoder = TableEncoder().fit({"code": ["T", "F", "N", "Y", "W"]})
    assert len(encoder.field("code").levels) == 5


def word(number):
    return "".join(chr(97 + int(digit)) for digit in str(number)).title()


def visits(seed=0):
    return np.repeat(np.arange(1500), np.random.default_rng(seed).integers(1, 6, 1500))


@pytest.mark.parametrize("columns", [None, {"customer_id": "identifier"}])
def test_a_column_with_a_value_for_each_entity_is_an_identifier(columns):
    table = {
        "customer_id": visits() * 7,
        "trading as": [word(number) for number in visits()],
        "product": [word(number) for number in np.resize(visits(1), len(visits()))],
    }
    encoder = TableEncoder(columns).fit(table)
    assert encoder.identifiers_ == ["customer_id", "trading as"]
    assert (encoder.entities_, encoder.names_) == (["customer_id"], ["product"])


def test_repeated_addresses_and_customers_name_entities_unless_overruled():
    homes = [*range(100), *range(40)]
    table = {
        "Address": [f"{number + 1} Elm Road" for number in homes],
        "Customer name": [word(number % 50) for number in homes],
        "Building": [f"{number % 25 + 1} Mill Lane" for number in homes],
    }
    assert TableEncoder().fit(table).entities_ == ["Address", "Customer name"]
    assert TableEncoder({"Address": "category"}).fit(table).names_ == ["Address", "Building"]


def test_remarks_made_of_stock_phrases_are_text():
    starts = ["Bright flat close to shops.", "Quiet block with a garden.", "Chain free, must see."]
    ends = [
        f"It needs a new {part}."
        for part in ["roof", "door", "boiler", "bath", "floor", "oven", "sink"]
    ]
    remarks = [f"{start} {end}" for start in starts for end in ends] * 10
    assert TableEncoder().fit({"Remarks": remarks}).field("Remarks").kind == "text"


def test_ground_floors_and_studios_are_numbers():
    flats = {"Floor": ["Ground", "1", "2", "Basement"], "Beds": ["2", "Studio", "1", "3"]}
    with pytest.warns(NearkinWarning, match="read as"):
        encoder = TableEncoder(scale=None).fit(flats)
    assert encoder.transform(flats).tolist() == [[0, 2], [1, 0], [2, 1], [-1, 3]]
    assert encoder.transform({"Floor": ["ground"], "Beds": ["studio"]}).tolist() == [[0, 0]]


def test_a_unit_with_a_superscript_is_kept_for_writing():
    assert NumberFormat.of(in_unit(["47 m²", "80 m²"], "m2"), None).write(65) == "65 m²"


def test_the_plates_of_resold_cars_name_entities_and_model_codes_do_not():
    codes = [f"AB{number + 100} CDE" for number in [*range(100), *range(40)]]
    encoder = TableEncoder().fit({"Registration": codes, "Model": codes, "Postcode": codes})
    assert (encoder.entities_, encoder.names_) == (["Registration"], ["Model", "Postcode"])
    assert TableEncoder().fit({"Registration": codes}).names_ == ["Registration"]
