import csv
import gzip
import io
import warnings
from datetime import datetime

import polars as pl
import pytest
import xlsxwriter
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from nearkin import sample_path
from nearkin._utils.errors import NearkinWarning
from nearkin.files import delimited, options, parquet, sources, xlsx
from nearkin.files.options import ReadOptions
from nearkin.files.reading import open_table, read_table

pytestmark = pytest.mark.filterwarnings("error::nearkin._utils.errors.NearkinWarning")

HEADER = "zip,city,price,rooms,sold\n"
BODY = (
    "02134,Köln,1234567.5,3,2024-03-04\n"
    '10001,"New York, NY",-2500.25,NA,2024-11-25\n'
    "00501,None,1200,4,2023-01-02\n"
)
CLEAN = HEADER + BODY
TABLE = pl.DataFrame(
    {
        "zip": ["02134", "10001", "00501"],
        "city": ["Köln", "New York, NY", "None"],
        "price": [1234567.5, -2500.25, 1200],
        "rooms": [3, None, 4],
        "sold": [datetime(2024, 3, 4), datetime(2024, 11, 25), datetime(2023, 1, 2)],
    }
)
GERMAN = (
    "zip;city;price;rooms;sold\n02134;Köln;1.234.567,50 €;3;04.03.2024\n"
    "10001;New York, NY;-2.500,25 €;?;25.11.2024\n00501;None;1.200 €;4;02.01.2023\n"
)
AMERICAN = (
    'zip,city,price,rooms,sold\n02134,Köln,"$1,234,567.50",3,3/4/2024\n'
    '10001,"New York, NY","($2,500.25)",,11/25/2024\n00501,None,"$1,200",4,1/2/2023\n'
)


def saved_with(**dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(csv.reader(io.StringIO(CLEAN)))
    return text.getvalue()


def workbook_of(*sheets):
    file = io.BytesIO()
    with xlsxwriter.Workbook(file, {"default_date_format": "d/m/yy"}) as book:
        for rows in sheets:
            sheet = book.add_worksheet()
            for line, row in rows.items() if isinstance(rows, dict) else enumerate(rows):
                sheet.write_row(line, 0, row)
    return file.getvalue()


def parquet_of(table):
    file = io.BytesIO()
    table.write_parquet(file)
    return file.getvalue()


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("tables") / "table [1].dat"


@pytest.fixture(scope="module")
def read(path):
    def read(content, **settings):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, ReadOptions(**settings))

    return read


SAVED = {
    "clean": CLEAN,
    "german": GERMAN,
    "american": AMERICAN,
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16 tabs": saved_with(delimiter="\t").encode("utf-16"),
    "pipes": saved_with(delimiter="|"),
    "all quoted": saved_with(quoting=csv.QUOTE_ALL),
    "old mac": CLEAN.replace("\n", "\r").rstrip(),
    "spaces": CLEAN.replace(",", ", ").replace(",  NY", ", NY").replace("\n", " \n"),
    "title": "Sales, 2024\n\n" + CLEAN,
    "padded title": "Sales,,,,\nExported,2024-01-01,,,\n,,,,\n" + CLEAN,
    "group names": "Place,,Deal,,\n" + CLEAN,
    "repeated group names": "Place,Place,Deal,Deal,Deal\n" + CLEAN,
    "comments": "# sales\n" * 300 + HEADER + "# first, the best\n" + BODY + "#\n",
    "commented header": "# " + CLEAN,
    "empty rows": "\n" + HEADER + "\n,,,,\n" + BODY + "  \n,,,,\n",
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "separator hint": "sep=;\n" + saved_with(delimiter=";"),
    "gzip": gzip.compress(CLEAN.encode()),
    "parquet": parquet_of(TABLE),
    "workbook": workbook_of([["Sales"], [], TABLE.columns, *TABLE.rows()]),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_file_as_people_save_it_equals_the_clean_file(read, name):
    assert_frame_equal(read(SAVED[name]), TABLE, check_exact=True)


@pytest.mark.parametrize(
    ("content", "notice"),
    [
        (CLEAN + "Total,,1233267.25,7,\n", "totals"),
        (HEADER + ",,USD,count,\n" + BODY, "Line 2 holds units"),
        (CLEAN + "# 99999,Oslo,1,1,2020-01-01\n", "comments"),
        (workbook_of([["Read me"]], [TABLE.columns, *TABLE.rows()]), "sheet 'Sheet2'"),
    ],
    ids=["totals", "units", "comment", "sheet"],
)
def test_what_is_left_out_gets_a_notice(read, content, notice):
    with pytest.warns(NearkinWarning, match=notice):
        assert_frame_equal(read(content), TABLE)


@pytest.mark.parametrize("name", ["ames", "attrition", "penguins"])
def test_the_samples_equal_what_polars_reads(name):
    expected = pl.read_csv(sample_path(name), null_values="NA", infer_schema_length=None)
    expected = expected.with_columns(pl.col(pl.String).str.strip_chars())
    assert_frame_equal(read_table(sample_path(name)), expected, check_exact=True)


def test_a_file_without_a_header_keeps_its_first_row(read):
    text = "# sex (M = 0, F = 0.5), age, politics\n#\n0.5, 0.24, 2\n0.0, 0.39, 1\n"
    with pytest.warns(NearkinWarning, match="column_1.*names="):
        assert read(text).rows() == [(0.5, 0.24, 2), (0, 0.39, 1)]
    with pytest.warns(NearkinWarning, match="not a header"):
        assert len(read("red,yes\nblue,no\nred,no\nblue,yes\n")) == 4
    assert_frame_equal(read(BODY, names=tuple(TABLE.columns)), TABLE)


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("country,2019,2020\nPeru,1,2\n", ["country", "2019", "2020"]),
        ("0,1,2\n5,3,2\n", ["0", "1", "2"]),
        (",x\n0,1.5\n1,2.5\n", ["Unnamed: 0", "x"]),
        ("#,x\n#1,1.5\n#2,2.5\n", ["#", "x"]),
        ("colour\nred\n", ["colour"]),
        ("a,b\nred,\n,7\n", ["a", "b"]),
    ],
)
def test_unusual_headers_are_headers(read, text, names):
    table = read(text)
    assert (table.columns, len(table)) == (names, text.count("\n") - 1)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ('a,b\n"1,234",2.5\n', 1234),
        ("a;b\n1,234;2,5\n", 1.234),
        ("a;b\n1.234;2,5\n", 1234),
        ("a;b\n1.234;2.5\n", 1.234),
        ("a,b\n1.234,2\n", 1.234),
        ("a,b\n03/04/2025,25/12/2025\n", datetime(2025, 4, 3)),
        ("a,b\n9007199254740993,1\n", 2**53 + 1),
    ],
)
def test_the_other_columns_settle_an_open_spelling(read, text, value):
    assert read(text)["a"].item() == value


@pytest.mark.parametrize(
    ("text", "setting", "value"),
    [
        ('a,b\n"1,234",2\n', {"decimal": "."}, 1234),
        ("a,b\n€1.234,2\n", {"decimal": ","}, 1234),
        ("a;b\n1.234;2\n", {"decimal": ","}, 1234),
        ("a,b\n03/04/2025,1\n", {"date_order": "mdy"}, datetime(2025, 3, 4)),
    ],
)
def test_what_stays_open_names_the_option_that_settles_it(read, path, text, setting, value):
    with pytest.raises(ValueError, match=f"'a'.*{next(iter(setting))}="):
        read(text)
    assert read(text, **setting)["a"].item() == value
    with open_table(path, usual=setting) as table, pytest.warns(NearkinWarning, match="training"):
        assert table.read()["a"].item() == value


def test_given_forms_beat_appearances(path):
    path.write_text("code,size,day,gap\n1,007,45355,\n")
    with open_table(path) as table:
        row = table.read({"code": "text", "size": "number", "day": "date", "gap": "date"}).row(0)
    assert row == ("1", 7, datetime(2024, 3, 4), None)


def test_a_workbook_keeps_every_digit_and_its_own_decimal_point(read):
    rows = [["a", "b", "c"], [1 / 3, 1.234, "12,5"], [1e-12, 2.345, "1,5"]]
    assert read(workbook_of(rows)).rows() == [(1 / 3, 1.234, 12.5), (1e-12, 2.345, 1.5)]


def test_text_in_a_workbook_is_not_settled_by_its_numeric_cells(read):
    content = workbook_of([["a", "b", "c"], ["187.690", 2.5, 1.234], ["77.020", 0.5, 2.345]])
    with pytest.raises(ValueError, match=r"'a'.*decimal="):
        read(content)
    assert read(content, decimal=",").row(0) == (187690, 2.5, 1.234)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("word", ["€ x", "½", "É", "Ñ", "©", "°", "± £", "£5x", "Genève", "España"])
def test_symbols_that_read_like_no_language_keep_their_encoding(read, word, encoding):
    for text in f"x,{word}\n1,{word}\n", f"{word},x\n" + f"{word},1\n" * 200:
        assert read(text.encode(encoding))[word][-1] == word


@pytest.mark.parametrize(
    ("encoding", "towns"),
    [
        ("cp1250", ["Łódź", "Poznań"]),
        ("cp1251", ["Москва", "Казань"]),
        ("cp1252", ["Köln", "Besançon"]),
        ("cp1253", ["Αθήνα", "Θεσσαλονίκη"]),
        ("cp1254", ["İstanbul", "Eskişehir"]),
        ("gb18030", ["上海", "北京"]),
        ("cp932", ["東京都", "さいたま市"]),
        ("cp949", ["서울", "부산"]),
    ],
)
def test_an_encoding_that_is_not_unicode_is_detected_and_named(read, encoding, towns):
    text = "town,x\n" + "".join(f"{town},{x}\n" for x, town in enumerate(towns * 9))
    with pytest.warns(NearkinWarning, match=f"{encoding}.*{towns[0]}.*encoding="):
        assert read(text.encode(encoding))["town"].to_list() == towns * 9


def test_a_german_export_in_its_windows_encoding_equals_the_clean_file(read):
    with pytest.warns(NearkinWarning, match="not Unicode"):
        assert_frame_equal(read(GERMAN.encode("cp1252")), TABLE)


@pytest.mark.parametrize("word", ["€ x", "½", "É", "Ñ", "©", "°", "± £", "Genève"])
def test_a_lone_symbol_gets_a_notice_unless_its_encoding_is_given(read, word):
    content = f"x,y\n1,{word}\n".encode("cp1252")
    with pytest.warns(NearkinWarning, match="not Unicode.*misspelt.*encoding=.*cp1252"):
        read(content)
    assert read(content, encoding="cp1252")["y"].item() == word


def test_an_accent_far_down_the_file_decides_the_encoding(read, monkeypatch):
    monkeypatch.setattr(sources, "_SAMPLE_BYTES", 64)
    text = "city,x\n" + "Oslo,1\n" * 50 + "Besançon,2\n"
    assert read(text)["city"][-1] == "Besançon"
    with pytest.warns(NearkinWarning, match="cp1252"):
        assert read(text.encode("cp1252"))["city"][-1] == "Besançon"


@pytest.mark.parametrize("mark", ["# {}", "#{}", '"# {}"', "# flat {}"])
@pytest.mark.parametrize("step", [1, 3])
def test_a_full_row_that_begins_with_a_hash_is_data(read, mark, step):
    units = [(mark if at % step == 0 else "Apt {}").format(at) for at in range(30)]
    rows = [f"{unit},{50 + at},{at * 7}\n" for at, unit in enumerate(units)]
    table = read("# flats\nunit,area,p\n" + "".join(rows) + "# the end\n")
    assert table["unit"].to_list() == [unit.strip('"') for unit in units]


def test_prose_with_as_many_commas_as_a_row_is_a_comment(read):
    with pytest.warns(NearkinWarning, match="comments: 1 left out"):
        table = read("unit,area,p\nA,1,2\nB,3,4\n# checked, twice, by hand\nC,5,6\nD,7,8\n")
    assert table["area"].to_list() == [1, 3, 5, 7]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        (HEADER, "no rows"),
        (CLEAN + "1,Oslo,5\n", "5 columns, but line 5 has 3"),
        (CLEAN + "1,Oslo,5,5,3,2020-01-01\n", "line 5 has 6.*quotes"),
        ('a,b\n1,"x\n2,y\n3,"z"\n', "never closed.*line 2"),
        ("a,b,a\n1,2,3\n", "2 columns called 'a'"),
        ("a,b\n" + "1,2\n" * 50 + "1O1,2\n", "'a'.*'1O1'"),
        (gzip.compress(CLEAN.encode())[:-9], "incomplete gzip"),
        (SAVED["workbook"][:-99], "damaged"),
        (SAVED["parquet"][:-99], "cannot be read"),
        (bytes(range(256)) * 9, "not a table"),
    ],
    ids=range(11),
)
def test_a_bad_file_gets_an_error_that_names_the_cause(read, content, message):
    with pytest.raises(ValueError, match=message):
        read(content)


@pytest.mark.parametrize(
    ("module", "limit", "content"),
    [
        (options, "MOST_COLUMNS", SAVED["parquet"]),
        (delimited, "MOST_LINE_CHARACTERS", CLEAN),
        (xlsx, "MOST_SHEET_CELLS", SAVED["workbook"]),
        (options, "MOST_UNPACKED_BYTES", SAVED["gzip"]),
        (options, "MOST_UNPACKED_BYTES", SAVED["workbook"]),
    ],
    ids=range(5),
)
def test_each_limit_is_stated_when_passed(read, monkeypatch, module, limit, content):
    monkeypatch.setattr(options, "MOST_PACKING", 0)
    monkeypatch.setattr(module, limit, 4)
    with pytest.raises(ValueError, match="limit"):
        read(content)


def test_a_stray_far_cell_is_refused_before_the_sheet_is_built(read):
    with pytest.raises(ValueError, match="stray cell"):
        read(workbook_of({0: ["a"], 1_000_000: [None] * 16_000 + [1]}))


CELLS = st.text('ab ,;"\n#é', max_size=5).map(lambda text: f"a{text}b")


@given(st.lists(st.tuples(CELLS, CELLS), min_size=1), st.integers(1, 60))
def test_blocks_of_any_size_equal_what_the_csv_module_wrote(read, rows, size):
    text = io.StringIO()
    csv.writer(text).writerows([("x", "y"), *rows])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(delimited, "BLOCK_CHARACTERS", size)
        assert read(text.getvalue(), separator=",", skip=0).rows() == rows


TYPED = st.sampled_from(
    ["a", " a b", '5" pipe', '"big" flat', ' "a, b"', '"a""\nb"', 'a""', '"a" ']
)


@given(st.lists(st.tuples(TYPED, TYPED), min_size=1), st.integers(1, 60))
def test_quotes_typed_by_hand_mean_what_they_do_to_the_csv_module(read, rows, size):
    text = "x,y\n" + "".join(",".join(row) + "\n" for row in rows)
    _, *expected = csv.reader(io.StringIO(text), skipinitialspace=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(delimited, "BLOCK_CHARACTERS", size)
        table = read(text, separator=",", skip=0)
    assert table.rows() == [tuple(map(str.strip, row)) for row in expected]


def test_a_spelling_that_changes_between_blocks_is_refused(path, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 30)
    path.write_text("a,b\n" + "03/04/2025,1\n" * 9 + "25/04/2025,1\n")
    with (
        open_table(path, ReadOptions(date_order="mdy")) as table,
        pytest.raises(ValueError, match="goes on in another"),
    ):
        [table.values.read(cells, {"a": "date"}) for cells in table.cells()]


def test_a_folder_of_parquet_files_streams_in_order(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "BLOCK_CELLS", 10)
    for part in "ab":
        TABLE.write_parquet(tmp_path / f"{part}.parquet")
    with open_table(tmp_path) as table:
        blocks = list(table.cells())
    assert (len(blocks), table.progress) == (3, 1)
    assert_frame_equal(pl.concat(blocks), pl.concat([TABLE, TABLE]))


@pytest.mark.parametrize("name", ["clean", "german", "utf-16 tabs", "gzip", "workbook", "parquet"])
@settings(max_examples=50)
@given(data=st.data())
def test_a_truncated_or_altered_file_is_read_or_refused_but_never_crashes(read, name, data):
    content = bytearray(SAVED[name].encode() if name in ("clean", "german") else SAVED[name])
    place = data.draw(st.integers(0, len(content) - 1))
    if data.draw(st.booleans()):
        del content[place:]
    else:
        content[place] ^= data.draw(st.integers(1, 255))
    try:
        with warnings.catch_warnings(action="ignore"):
            table = read(bytes(content))
    except ValueError as error:
        table = str(error)
    if isinstance(table, str):
        assert table.startswith(("The file", "Column"))
    elif name in ("gzip", "workbook"):  # these carry checksums
        assert_frame_equal(table, TABLE)


def test_text_that_begins_as_zlib_data_does_is_still_text(read):
    assert read("term,y\nx^2,1\nx^3,2\n")["term"].to_list() == ["x^2", "x^3"]


@pytest.mark.parametrize(
    ("name", "value"),
    [("decimal", "comma"), ("date_order", "ymd"), ("encoding", "hex"), ("skip", -1)],
)
def test_a_wrong_option_is_refused_by_name(name, value):
    with pytest.raises(ValueError, match=f"{name}.*{value}"):
        ReadOptions(**{name: value})


def test_one_word_for_a_missing_value_needs_no_tuple(read):
    assert read("a,b\nnone,1\nn,2\n", gaps="none")["a"].to_list() == [None, "n"]
