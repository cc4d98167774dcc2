"""A table that is answered in blocks is judged, and its rows are numbered, as a whole."""

import polars as pl
import pytest

from nearkin.app import explain, predict, similar

pytestmark = pytest.mark.usefixtures("folder")


@pytest.fixture(autouse=True)
def _small_blocks(monkeypatch):
    monkeypatch.setattr(predict, "_BLOCK_ANSWERS", 1)  # two cases
    monkeypatch.setattr(explain, "_BLOCK_CASES", 2)
    monkeypatch.setattr(similar, "_BLOCK_LINES", 1)


def write_cases(homes, areas):
    homes.tail(len(areas)).with_columns(area=pl.Series(areas)).write_csv("cases.csv")


@pytest.mark.parametrize("model", ["auto.nk", "plain.nk"])
@pytest.mark.parametrize("answered", [0, 2, 5])
def test_a_block_without_a_match_does_not_stop_the_others(run, homes, model, answered):
    write_cases(homes, [100 if at == answered else 9000 for at in range(6)])
    result = run(f"predict {model} cases.csv --within area=20%")
    assert result.table["prediction"].is_not_null().arg_true().to_list() == [answered]
    assert "No prediction for 5 rows" in result.err
    assert run(f"explain {model} cases.csv --within area=20%").out.count("No answer") == 5


def test_a_cap_and_a_what_if_are_judged_over_the_table(run, homes):
    write_cases(homes, [9000, 9000, 100])
    assert run("explain auto.nk cases.csv --max-gross 10%").out.count("No answer") == 2
    assert "Case 3" in run("explain auto.nk cases.csv --within area=20% --what-if area=+1").out


@pytest.mark.parametrize("command", ["predict", "explain"])
@pytest.mark.parametrize("n_cases", [1, 5])
def test_a_limit_that_no_case_meets_is_an_error(run, homes, folder, command, n_cases):
    write_cases(homes, [9000] * n_cases)
    result = run(f"{command} auto.nk cases.csv --within area=20% -o out.csv", 1)
    assert "No eligible training row is left where area is within 20%" in result.err
    assert not (folder / "out.csv").exists()


@pytest.mark.parametrize(
    "line",
    [
        "fit bad.csv -t y",
        "fit bad.csv -t y -k 3",
        "fit good.csv -t y -k 3 --test bad.csv",
        "predict v.nk bad.csv",
        "explain v.nk bad.csv",
        "explain v.nk bad.csv --row 2 --row 6",
        "evaluate v.nk bad.csv",
        "ratios v.nk bad.csv",
        "update v.nk --add bad.csv",
        "similar bad.csv",
        "similar good.csv bad.csv",
        "impute bad.csv",
        "features bad.csv -t y",
    ],
)
def test_a_bad_vector_is_named_by_its_row_in_the_file(run, line):
    def table(start):
        rows = range(start, start + 30)
        return pl.DataFrame({"v": [f"[{at}, {at % 7}, 1]" for at in rows], "y": [*rows]})

    table(1).write_csv("good.csv")
    bad = table(100)
    bad[5, "v"], bad[1, "y"] = "[1, 2]", None
    bad.write_csv("bad.csv")
    run("fit good.csv -t y -k 3 -o v.nk")
    assert "cell in row 6, '[1, 2]', has 2 numbers instead of 3" in run(line, 1).err
