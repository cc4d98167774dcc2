import io
import shlex

import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner

from nearkin.cli import main


class Result:
    def __init__(self, result):
        self.out, self.err, self.status = result.stdout, result.stderr, result.exit_code

    @property
    def table(self):
        return pl.read_csv(io.StringIO(self.out), infer_schema_length=None)


@pytest.fixture(scope="session")
def run():
    """Run a command line in this process, and check its exit status."""

    def run(line, status=0, stdin=None):
        result = Result(CliRunner().invoke(main, shlex.split(line), stdin, catch_exceptions=False))
        assert result.status == status, result.err
        return result

    return run


@pytest.fixture(scope="session")
def homes():
    random = np.random.default_rng(0)
    area, town = random.uniform(50, 200, 150).round(1), random.choice(["Ames", "Köln", "None"], 150)
    price = (1000 * area + 30_000 * (town == "Köln") + random.normal(0, 4000, 150)).round()
    return pl.DataFrame(
        {
            "id": [f"{number:04}" for number in range(150)],
            "owner": [f"secret{number % 7}" for number in range(150)],
            "town": town,
            "area": area,
            "sold": np.datetime64("2020-01-01") + random.integers(0, 1000, 150),
            "price": price.astype(int),
            "dear": np.where(price > 140_000, "yes", "no"),
        }
    )


@pytest.fixture(scope="session")
def fitted(tmp_path_factory, homes, run):
    """The files that each test starts with: 120 sales, 30 new ones, and three models."""
    folder = tmp_path_factory.mktemp("fitted")
    homes.head(120).write_csv(folder / "sales.csv")
    homes.tail(30).write_csv(folder / "new.csv")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        run("fit sales.csv -t price --ignore owner,dear -o auto.nk")
        run("fit sales.csv -t price --ignore owner,dear -o plain.nk -k 3")
        run("fit sales.csv -t dear --ignore owner,price -o class.nk")
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture
def folder(tmp_path, monkeypatch, fitted):
    """A working folder with those files."""
    monkeypatch.chdir(tmp_path)
    for name, content in fitted.items():
        (tmp_path / name).write_bytes(content)
    return tmp_path
