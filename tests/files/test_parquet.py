import pandas as pd
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from nearkin.files import parquet
from nearkin.files.reading import read_table

TABLE = pl.DataFrame(
    {
        "area": [50.5, 60.5, 70.5, 80.5],
        "year": [9, 9, 10, 10],
        "town": ["St. Gallen/Ost", "Zürich", "Zürich", None],
    }
)


@pytest.mark.parametrize("writer", ["pandas", "polars"])
def test_partition_columns_come_back(tmp_path, writer, monkeypatch):
    monkeypatch.setattr(parquet, "BLOCK_CELLS", 3)
    folder = tmp_path / "run=1" / "_sales"
    if writer == "pandas":
        TABLE.to_pandas().to_parquet(folder, partition_cols=["year", "town"])
    else:
        TABLE.write_parquet(folder, partition_by=["year", "town"])
    assert_frame_equal(read_table(folder), TABLE)


def test_a_partition_of_codes_keeps_its_zeros(tmp_path):
    pd.DataFrame({"x": [1, 2], "zip": ["02134", "10001"]}).to_parquet(
        tmp_path, partition_cols=["zip"]
    )
    assert read_table(tmp_path)["zip"].to_list() == ["02134", "10001"]


def test_parts_come_in_natural_order_without_the_writers_bookkeeping(tmp_path):
    (tmp_path / "_temporary").mkdir()
    (tmp_path / "_SUCCESS").touch()
    (tmp_path / "README").write_text("Sales")
    for name in "_temporary/part-0.parquet", ".part-0.parquet", "_metadata":
        pl.DataFrame({"x": [-1]}).write_parquet(tmp_path / name)
    for part in range(12):
        pl.DataFrame({"x": [part]}).write_parquet(tmp_path / f"part-{part}.parq")
    assert read_table(tmp_path)["x"].to_list() == list(range(12))
