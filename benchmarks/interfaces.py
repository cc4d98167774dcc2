"""What each feature costs through an array, a frame, the command line and the server.

    python benchmarks/interfaces.py [columns] [answers] [explain] [files] [ratios] [update]

A figure is a job's CPU time over its baseline's, for a small job and for a large one. Commands and
the server run in this process, so start-up is left out. A ratio that is much higher for the large
job shows a cost that grows faster than the baseline's. The listings are made up.
"""

from harness import main, report  # isort: skip

import json
import threading
import time
import warnings
from contextlib import ExitStack, chdir
from functools import cache, partial
from tempfile import TemporaryDirectory

import httpx
import numpy as np
import polars as pl
from click.testing import CliRunner
from threadpoolctl import threadpool_limits

import nearkin
from nearkin import cli
from nearkin.report import write_explanations, write_workbook
from nearkin.selection import ratio_study
from nearkin.selection.ratios import ratios_by_group
from nearkin.server.running import listening
from nearkin.table import Column

TRAINING_ROWS, CASES_ASKED, EXPLAINED = 20_000, (1, 5000), (1, 200)
ORDINARY = ["id", "town", "area", "age", "rooms", "sold"]
SPECIAL = {"text": "remarks", "vector": "photo", "duration": "commute", "cyclic": "viewed"}
servers = ExitStack()


@cache
def listings(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    area, age = rng.lognormal(4.7, 0.35, n_rows).round(1), rng.integers(0, 110, n_rows)
    town, minutes = rng.zipf(1.4, n_rows) % 40, rng.integers(5, 200, n_rows)
    words, photo = rng.zipf(1.2, (n_rows, 14)) % 3000, rng.standard_normal((n_rows, 48), np.float32)
    vocabulary = np.array(["".join(chr(97 + int(d)) for d in str(w + 1000)) for w in range(3000)])
    viewed = rng.integers(0, 24 * 60, n_rows)
    effects = town / 60 - age / 400 - minutes / 900 + (words == 9).any(1) / 8 + photo[:, 0] / 15
    price = 2500 * area * np.exp(effects + np.cos(viewed / 229) / 20 + rng.normal(0, 0.08, n_rows))
    return pl.DataFrame(
        {
            "id": [f"L{seed}-{at}" for at in range(n_rows)],
            "town": [f"town {code}" for code in town],
            "area": area,
            "age": age,
            "rooms": (area / 30 + rng.random(n_rows)).astype(int),
            "sold": np.datetime64("2019-01-01") + rng.integers(0, 1500, n_rows),
            "remarks": list(map(" ".join, vocabulary[words])),
            "photo": photo,
            "commute": [f"{time // 60}h {time % 60}m" for time in minutes],
            "viewed": [f"{time // 60:02}:{time % 60:02}" for time in viewed],
            "price": price.round(-2),
        }
    )


def columns_of(kind):
    return [*ORDINARY, SPECIAL[kind]] if kind in SPECIAL else ORDINARY


def fit(kind, n_rows):
    table = listings(n_rows)
    X, price = table[columns_of(kind)], table["price"]
    if kind == "classes":
        return nearkin.AutoKNNClassifier().fit(X, (price > 5e5).alias("dear"))
    return nearkin.AutoKNNRegressor().fit(X, price)


@cache
def model(kind="ordinary", n_rows=TRAINING_ROWS):
    return fit(kind, n_rows)


@cache
def model_file(kind="ordinary", n_rows=TRAINING_ROWS):
    model(kind, n_rows).save(path := f"{kind}{n_rows}.nearkin")
    return path


@cache
def cases(count, kind="ordinary"):
    return listings(count, seed=1)[columns_of(kind)]


@cache
def cases_file(count, kind="ordinary"):
    table = cases(count, kind)
    if kind == "vector":
        table = table.with_columns(photo=pl.Series(map(str, table["photo"].to_list())))
    table.write_csv(path := f"{kind}{count}.csv")
    return path


@cache
def client(kind):
    server = servers.enter_context(listening("benchmark", port=0))
    server.open(model_file(kind))
    thread = threading.Thread(target=server.run)
    thread.start()
    servers.callback(thread.join)
    servers.callback(server.stop)
    headers = {"authorization": "Bearer benchmark", "content-type": "application/json"}
    return httpx.Client(base_url=server.origin, headers=headers, timeout=600, trust_env=False)


def run(*words):
    result = CliRunner().invoke(cli.main, [*map(str, words), "--force"], catch_exceptions=False)
    assert result.exit_code == 0, result.output


# Each of these takes a size, and returns a job.


def array(count, kind="ordinary"):
    rows = np.empty(cases(count, kind).shape, object)
    for at, row in enumerate(cases(count, kind).iter_rows()):
        rows[at] = row
    return partial(model(kind).predict, rows)


def frame(count, kind="ordinary", method="predict", **options):
    return partial(getattr(model(kind), method), cases(count, kind), **options)


def command(count, kind="ordinary", words="predict -o out.csv"):
    name, *options = words.split()
    return partial(run, name, model_file(kind), cases_file(count, kind), *options)


def api(count, kind="ordinary", route="predict"):
    body = json.dumps({"rows": cases(count, kind).to_dicts()}, default=str)
    return lambda: client(kind).post(f"/api/{route}", content=body).raise_for_status()


def cpu_seconds(job):
    """Return the least of a few runs. A job that takes a second runs only once."""
    times = []
    while len(times) < 20 and sum(times) < (0.2 if len(times) > 1 else 1.0):
        start = time.process_time()
        job()
        times.append(time.process_time() - start)
    return min(times)


@cache
def seconds_for(make_job, size):
    return cpu_seconds(make_job(size))


def compare(name, make_job, baseline, sizes=CASES_ASKED):
    figures = []
    for size in sizes:
        ours, theirs = seconds_for(make_job, size), seconds_for(baseline, size)
        figures.append(f"{size:,}: {1000 * ours:,.1f} ms, {ours / theirs:.1f}x")
    report(name, *figures)


def columns():
    def fitting(n_rows, kind="ordinary"):
        return partial(fit, kind, len(listings(n_rows)))

    report("with such a column, over the same without it", "small", "large")
    for kind, name in SPECIAL.items():
        assert model(kind).encoder_.field(name).kind == kind
        compare(f"{kind}, fit", partial(fitting, kind=kind), fitting, (1000, TRAINING_ROWS))
        for way in array, frame, command, api:
            compare(f"{kind}, {way.__name__}", partial(way, kind=kind), way)


def answers():
    def rated(count):
        fitted = model()
        return lambda: fitted.with_rates({"area": 2000}).predict(cases(count))

    def by_threshold(count):
        fitted = model("classes")
        return lambda: fitted.with_threshold(0.2).predict(cases(count))

    report("over predict: of a frame, or for a command as a command", "small", "large")
    for name, make_job, baseline in [
        ("array", array, frame),
        ("command", command, frame),
        ("API", api, frame),
        ("reasons, frame", partial(frame, method="reasons"), frame),
        ("reasons, command", partial(command, words="predict -o out.csv --reasons 3"), command),
        ("rates, frame", rated, frame),
        ("rates, command", partial(command, words="predict -o out.csv --rate area=2000"), command),
        ("filter, command", partial(command, words="predict -o out.csv --within area=9%"), command),
        ("threshold, frame", by_threshold, partial(frame, kind="classes")),
        (".xlsx, command", partial(command, words="predict -o out.xlsx --keep-all"), command),
    ]:
        compare(name, make_job, baseline)


def explain():
    def explained(count, **options):
        return lambda: model().explain(cases(count), **options).to_dict()

    as_table = partial(command, words="explain -o out.csv")
    report("over explain, as records or to CSV", "small", "large")
    compare("explain, over predict", explained, frame, EXPLAINED)
    compare("API", partial(api, route="explain"), explained, EXPLAINED)
    compare("command", as_table, explained, EXPLAINED)
    for options, words in [
        ({"without": ["L0-5"], "weights": {"L0-7": 0.3}}, "--without L0-5 --comp-weight L0-7=30%"),
        ({"among": {"town": "town 2"}}, "--where rooms=3"),
        ({"within": {"area": "9%", "sold": "6 months"}}, "--within area=9% --within sold=6months"),
        ({"max_gross": "25%"}, "--max-gross 25%"),
        ({"rates": {"area": 2000}}, "--rate area=2000"),
    ]:
        name, typed = " and ".join(options), partial(command, words=f"explain -o out.csv {words}")
        compare(f"{name}, frame", partial(explained, **options), explained, EXPLAINED)
        compare(f"{name}, command", typed, as_table, EXPLAINED)


def files():
    def written(count, write, path):
        return lambda: write(path, model().explain(cases(count)))

    def records(count):
        return lambda: json.dumps(model().explain(cases(count)).to_dict(), default=str)

    report("over the explanation as JSON", "small", "large")
    compare("grid", partial(written, write=write_explanations, path="out.html"), records, (1, 50))
    compare("workbook", partial(written, write=write_workbook, path="out.xlsx"), records, (1, 50))


def ratios():
    def roll(n_rows):
        return listings(n_rows).select("town", "price", value=2500 * pl.col("area"))

    def study(n_rows):
        table = roll(n_rows)
        return partial(ratio_study, table["value"], table["price"], by=table["town"])

    def typed(n_rows):
        roll(n_rows).write_csv("roll.csv")
        options = "--value value --price price --by town -o out.csv"
        return partial(run, "ratios", "roll.csv", *options.split())

    def without_intervals(n_rows):
        town, price, value = roll(n_rows)
        return partial(ratios_by_group, price.to_numpy(), value.to_numpy(), Column.of(town))

    report("a ratio study by town", "small", "large")
    compare("frame, over the figures alone", study, without_intervals, (1000, 10 * TRAINING_ROWS))
    compare("command, over frame", typed, study, (1000, 10 * TRAINING_ROWS))


def update():
    def typed(n_rows):
        listings(100, seed=1)[[*ORDINARY, "price"]].write_csv("more.csv")
        options = "--add more.csv --remove L0-7 -o out.nearkin"
        return partial(run, "update", model_file(n_rows=n_rows), *options.split())

    def copying(n_rows):
        path = model_file(n_rows=n_rows)
        return lambda: nearkin.load(path).save("out.nearkin")

    report("over loading and saving the model", "small", "large")
    compare("update, command", typed, copying, (1000, 10 * TRAINING_ROWS))


CASES = {case.__name__: case for case in (columns, answers, explain, files, ratios, update)}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    # BLAS's threads spin while they wait, which would count as CPU time.
    with TemporaryDirectory() as folder, chdir(folder), servers, threadpool_limits(1):
        main(CASES)
