import json
import threading
from contextlib import contextmanager

import httpx
import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner

from nearkin.cli import main
from nearkin.server.running import listening

TOKEN = "test-token"


@contextmanager
def _serving(path=None, **options):
    with listening(TOKEN, port=0, **options) as server:
        if path:
            server.open(str(path))
        thread = threading.Thread(target=server.run)
        thread.start()
        headers = {"authorization": f"Bearer {TOKEN}"}
        settings = {"follow_redirects": True, "timeout": 300, "trust_env": False}
        try:
            with httpx.Client(base_url=server.origin, headers=headers, **settings) as client:
                yield server, client
        finally:
            server.stop()
            thread.join()


@pytest.fixture(scope="session")
def serving():
    """Start a server on a free port of 127.0.0.1, and yield it with a client that has its token."""
    return _serving


@pytest.fixture(scope="session")
def command():
    """Run a command in this process, and return its JSON or its message."""

    def run(*words):
        result = CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)
        is_json = "--json" in words and not result.exit_code
        return json.loads(result.stdout) if is_json else result.stderr

    return run


@pytest.fixture(scope="session")
def sales():
    random, count = np.random.default_rng(0), 330
    area, town = random.integers(50, 200, count), random.choice(["Ames", "Köln", "Nevada"], count)
    price = (1000 * area + 30_000 * (town == "Köln") + random.normal(0, 4000, count)).round()
    return pl.DataFrame(
        {
            "id": [f"S-{number:03}" for number in range(count)],
            "address": [f"{number + 1} Elm Street" for number in range(count)],
            "town": town,
            "zip": random.choice([50010, 50011, 50014], count),
            "area": area,
            "sold": np.datetime64("2020-01-01") + random.integers(0, 700, count),
            "latitude": (42 + random.uniform(0, 0.02, count)).round(5),
            "longitude": (-93.6 + random.uniform(0, 0.02, count)).round(5),
            "list price": price + random.integers(0, 300, count),
            "price": price.astype(int),
        }
    )


@pytest.fixture(scope="session")
def files(tmp_path_factory, sales, command):
    """A folder with 300 sales, 30 new ones, and models of their price and of whether it is high."""
    folder = tmp_path_factory.mktemp("served")
    sales.head(300).write_csv(folder / "sales.csv")
    sales.tail(30).drop("price", "list price").write_csv(folder / "new.csv")
    noise = np.random.default_rng(1).normal(0, 30_000, 300)
    dear = sales.head(300).with_columns(dear=(pl.col("price") + noise > 170_000))
    dear = dear.with_columns(pl.col("dear").replace_strict({True: "yes", False: "no"}))
    dear.drop("price", "list price").write_csv(folder / "dear.csv")
    price = ["fit", folder / "sales.csv", "-t", "price", "--ignore", "list price"]
    command(*price, "-o", folder / "price.nearkin")
    command(*price, "-k", "3", "-o", folder / "plain.nearkin")
    command("fit", folder / "dear.csv", "-t", "dear", "-o", folder / "dear.nearkin")
    return folder


@pytest.fixture(scope="module")
def started(serving, files):
    """A server of the price model and its client, shared by a module's tests."""
    with serving(files / "price.nearkin") as pair:
        yield pair
