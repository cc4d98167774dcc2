"""`nearkin serve`, as a process of its own: the page's response, the API's overhead, and memory."""

import http.client
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

from harness import DATA, best_time, main, report  # isort: skip

import httpx
import numpy as np
import polars as pl
import psutil
from playwright.sync_api import sync_playwright

from nearkin.app.training_file import open_predictor
from nearkin.files.reading import read_table

NEARKIN = [sys.executable, "-m", "nearkin"]
HEADERS = {"authorization": "Bearer benchmark", "content-type": "application/json"}
REQUESTS = int(os.environ.get("NEARKIN_REQUESTS", "10000"))
UNKNOWN_BEFORE_A_SALE = "List Price,Price/SqFt,DOM,Status,Sale Terms,Public Remarks"

EMPTY_SERVER = """
import socket, fastapi, uvicorn
app = fastapi.FastAPI()
app.post("/api/predict")(lambda: {})
listener = socket.create_server(("127.0.0.1", 0))
listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
print(f"http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
uvicorn.Server(uvicorn.Config(app, log_level="error")).run([listener])
"""

# Milliseconds from an action to the frame after the page has changed.
TIMED_CHANGE = """(value) => new Promise((done) => {
  const page = document.getElementById("page"), start = performance.now();
  const field = page.querySelector("[name='set:GLA']");
  if (value === null) page.querySelector(".grid .decide a").click();
  else { field.value = value; field.dispatchEvent(new Event("change", { bubbles: true })); }
  new MutationObserver((_, observer) => {
    if (page.hasAttribute("aria-busy")) return;
    observer.disconnect();
    requestAnimationFrame(() => setTimeout(() => done(performance.now() - start)));
  }).observe(page, { attributes: true });
})"""


@contextmanager
def running(*command):
    """Yield the address that a server prints, and its process."""
    environment = os.environ | {"NEARKIN_TOKEN": "benchmark"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as process:
        try:
            yield urlsplit(process.stdout.readline().strip()), psutil.Process(process.pid)
        finally:
            process.terminate()


def serving(model):
    return running(*NEARKIN, "serve", model, "--port", "0", "--no-browser")


@contextmanager
def fitted(table, *options):
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder, "model.nearkin")
        command = [*NEARKIN, "fit", table, *options, "-o", model]
        subprocess.run(command, check=True, capture_output=True)
        yield model


def sales_model():
    return fitted(DATA / "mls.xlsx", "-t", "Close Price", "--ignore", UNKNOWN_BEFORE_A_SALE)


def subject():
    row = read_table(DATA / "mls_subjects.xlsx").row(0, named=True)
    return row | {"Address": "1 New Street", "Parcel Number": None, "Close Date": "2010-07-01"}


def poster(address):
    """Return a function that posts a row on one open connection, with the least client overhead."""
    connection = http.client.HTTPConnection(address.netloc)

    def post(row):
        connection.request("POST", "/api/predict", json.dumps({"rows": [row]}).encode(), HEADERS)
        return json.loads(connection.getresponse().read())

    return post


def median_time(job, count=300):
    job()
    times = []
    for _ in range(count):
        start = time.perf_counter()
        job()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def changes():
    with sales_model() as model, serving(model) as (address, _), sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1366, "height": 768})
        page.goto(address._replace(path=f"{address.path}/case").geturl() + "&row=100")
        for name, values in ("value", range(1500, 1700, 10)), ("comparable", [None] * 20):
            before = page.inner_text(".answer-now")
            times = [page.evaluate(TIMED_CHANGE, value) for value in values]
            assert page.inner_text(".answer-now") != before
            report(f"a change of {name} shows", f"{statistics.median(times):.0f} ms", "100 ms")


def one_row():
    row = subject()
    with sales_model() as path, serving(path) as (address, _):
        post, model = poster(address), open_predictor(str(path))
        answer = post(row)["rows"][0]["prediction"]
        ours, own = median_time(lambda: post(row)), median_time(lambda: model.assess([row]))
        with running(sys.executable, "-c", EMPTY_SERVER) as (other, _):
            post_empty = poster(other)
            empty = median_time(lambda: post_empty(row))
        typed = [f"--set={name}={value}" for name, value in row.items() if value is not None]
        command = [*NEARKIN, "predict", path, *typed, "--json"]
        process, output = best_time(lambda: subprocess.run(command, capture_output=True).stdout)
        assert np.isclose(answer, json.loads(output)[0]["prediction"])
    took = f"{1000 * ours:.2f} ms"
    report(
        "one row by the API", took, f"a process {process:.2f} s", f"1/{process / ours:.0f}", "1/100"
    )
    peers = f"the model {1000 * own:.2f} ms, an empty call {1000 * empty:.2f} ms"
    report("one row by the API", took, peers, f"{ours / (2 * own + empty):.2f} of the bound", "1")


def memory():
    row = subject()
    with sales_model() as model, serving(model) as (address, process):
        post, sizes = poster(address), []
        for count in 500, REQUESTS:
            for at in range(count):
                assert post(row | {"GLA": 900 + at / 10, "Address": f"{at} New Street"})["rows"]
            sizes.append(process.memory_info().rss / 2**20)
    report(
        f"{REQUESTS:,} requests", f"{sizes[0]:.0f} MB before", f"{sizes[1]:.0f} MB after", "flat"
    )


def large():
    random, count = np.random.default_rng(0), 1_100_000
    table = pl.DataFrame(
        {
            "sale_id": pl.int_range(count, eager=True).shuffle(0).cast(pl.String) + "-A",
            "town": random.choice(list("ABCDEFGH"), count),
            "area": random.uniform(50, 250, count).round(1),
            "age": random.integers(0, 100, count),
        }
    ).with_columns(price=1000 * pl.col("area") - 300 * pl.col("age") + random.normal(0, 2e4, count))
    with tempfile.TemporaryDirectory() as folder:
        table.head(1_000_000).write_parquet(sales := Path(folder, "sales.parquet"))
        with fitted(sales, "-t", "price") as model, serving(model) as (address, _):
            origin, token = f"http://{address.netloc}", {"authorization": HEADERS["authorization"]}
            client = httpx.Client(base_url=origin, headers=token, timeout=600, trust_env=False)
            upload = {"file": table.tail(100_000).write_csv().encode()}
            scored = client.post(f"{address.path}/files", files=upload).headers["location"]
            while "data-poll" in client.get(scored).text:
                pass
            pages = {
                "the model": address.path,
                "a page of 1,000,000 rows": f"{address.path}/cases?page=20000",
                "searching them": f"{address.path}/cases?search=12345",
                "sorting them": f"{address.path}/cases?sort=area",
                "one as a case": f"{address.path}/case?row=7&without=3&set:area=99",
                "sorting 100,000 answers": f"{scored}?sort=prediction&page=2000",
                "one explained": f"{address.path}/case?file={scored.split('/')[-1]}&row=9",
            }
            for name, page in pages.items():
                start = time.perf_counter()
                client.get(page).raise_for_status()
                first = time.perf_counter() - start
                later = median_time(lambda page=page: client.get(page), 5)
                report(name, f"{1000 * later:.0f} ms", f"{1000 * first:.0f} ms the first time")


CASES = {"changes": changes, "one row": one_row, "memory": memory, "large": large}

if __name__ == "__main__":
    main(CASES)
