import html
import json
import os
import re
import shutil
import subprocess
from html.parser import HTMLParser

import numpy as np
import polars as pl
import pytest
from scipy import sparse

from nearkin import (
    AutoKNNClassifier,
    KNNClassifier,
    KNNRegressor,
    KNNSearchCV,
    NearestNeighbors,
    evaluate,
    sample_path,
)
from nearkin.report import write_explanations, write_report

pytestmark = pytest.mark.filterwarnings("ignore::nearkin._utils.errors.NearkinWarning")

SECTIONS = ["columns", "tuning", "errors", "importance", "opinion", "odd", "cases"]
MARKUP = '<img src=x>$\\oops$"日本'
random = np.random.default_rng(0)


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.sections, self.links, self.text = [], [], [], ""
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.sections += [dict(attributes)["id"]] if tag == "section" else []
        self.links += [value for name, value in attributes if name.endswith(("href", "src"))]

    def handle_data(self, data):
        self.text += data


@pytest.fixture(scope="module")
def ames(tmp_path_factory):
    X = pl.read_csv(sample_path("ames"))[:400]
    y, folder = X.drop_in_place("Sale_Price"), tmp_path_factory.mktemp("pages")
    model = KNNRegressor(8).fit(X, y)
    write_report(folder / "report.html", model, X, y, by="Mo_Sold")
    write_explanations(folder / "cases.html", model.explain(X[:3], leave_out=[0, 1, 2]))
    return folder, model, X, y


def test_the_report_opens_with_plain_words_and_has_every_part(ames):
    folder, model, X, y = ames
    page = Page(folder / "report.html")
    assert page.sections == SECTIONS
    assert page.text.index(evaluate(model, X, y).summary) < page.text.index("RMSE")
    for words in "Predicting Sale_Price", "Ratio study", "a linear regression", "outlier factor":
        assert words in page.text
    assert page.tags.count("svg") >= 5  # errors, tuning, importance, and a map for each case
    assert "script" not in page.tags
    assert all(link.startswith("#") for link in page.links)


def test_each_query_has_a_page_with_its_answer_and_map(ames):
    folder, model, X, _ = ames
    page = Page(folder / "cases.html")
    assert len(page.sections) == page.tags.count("svg") == 3
    for row, price in enumerate(model.predict(None)[:3]):
        assert f"Case {row}" in page.text
        assert f"Indicated value100.0%{price:,.0f}" in page.text
    with pytest.raises(ValueError, match="at most 1,000 cases, and there are 1,200"):
        write_explanations(folder / "cases.html", model.explain(pl.concat([X] * 3)))
    assert Page(folder / "cases.html").text == page.text


def test_pages_without_a_target_or_a_neighbour(tmp_path):
    search = NearestNeighbors(1, match="town").fit({"town": ["a", "b"], "x": [1, 2]})
    write_explanations(tmp_path / "page", search.explain({"town": ["a", "z"], "x": [1, 2]}))
    text = Page(tmp_path / "page").text
    assert "Similar rows" in text
    assert "no past case meets the constraints" in text


def test_users_text_stays_text_in_tables_and_plots(tmp_path):
    x = random.normal(size=120)
    X = {
        "id": [f"{MARKUP}{row}" for row in range(120)],
        MARKUP: x,
        "kind": random.choice([MARKUP, "</table>"], 120),
    }
    y = np.where(x + random.normal(size=120) > 0, MARKUP, "</svg><script>")
    model = AutoKNNClassifier().fit(X, y)
    write_report(tmp_path / "report", model, X, y, title=MARKUP, target=MARKUP)
    write_explanations(tmp_path / "cases", model.explain(X)[:2], title=MARKUP)
    for name in "report", "cases":
        page = Page(tmp_path / name)
        assert not {"img", "script"} & set(page.tags)
        assert MARKUP in page.text
    drawings = re.findall("<svg.*?</svg>", (tmp_path / "report").read_text("utf-8"), re.S)
    assert any(MARKUP in html.unescape(drawing) for drawing in drawings)


def test_a_search_is_scored_on_its_own_folds_or_on_test_rows(tmp_path):
    X, y = np.repeat(random.normal(size=(60, 2)), 2, 0), np.repeat(random.integers(2, size=60), 2)
    search = KNNSearchCV(KNNClassifier(), {"n_neighbors": [1, 3]}).fit(X, y, np.arange(120) // 2)
    write_report(tmp_path / "page", search, X, y)
    assert evaluate(search.held_out_).summary in Page(tmp_path / "page").text
    write_report(tmp_path / "page", search, X, y, test=(X[:30] + 1, y[:30]))
    assert "On 30 rows that it has not seen" in Page(tmp_path / "page").text


@pytest.mark.parametrize(
    ("model", "X", "y"),
    [
        (KNNClassifier(1), [[0], [1], [2]], ["a", "a", "b"]),
        (KNNClassifier(2), random.normal(size=(9, 2)), ["only"] * 9),
        (KNNRegressor(2), sparse.random(40, 30, 0.2, random_state=0), random.normal(size=(40, 2))),
        (KNNRegressor(2, before="t"), {"t": np.arange(20) // 4, "x": range(20)}, [0.0] * 20),
    ],
    ids=["three rows", "one class", "sparse, two targets", "constant, constrained"],
)
def test_odd_tables_still_get_every_section(model, X, y, tmp_path):
    write_report(tmp_path / "page", model.fit(X, y), X, y)
    page = Page(tmp_path / "page")
    decisions = ["decisions"] if len(getattr(model, "classes_", ())) == 2 else []
    assert page.sections == [*SECTIONS[:2], *decisions, *SECTIONS[2:]]
    assert not re.search(r"\bnan\b", page.text)


def test_the_size_is_bounded_on_a_wide_table_of_long_text_and_many_classes(tmp_path):
    long = "<&>" * 300
    X = {f"{at}{long}": random.choice([f"a{long}", f"b{long}"], 450) for at in range(160)}
    y = [f"{row % 150}{long}" for row in range(450)]
    write_report(tmp_path / "page", KNNClassifier(50).fit(X, y), X, y)
    assert (tmp_path / "page").stat().st_size < 1_000_000


@pytest.fixture
def chromium(tmp_path):
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        pytest.skip("needs Chromium on the PATH")
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    flags += " disable-component-update disable-sync"
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags += " no-sandbox"
    command = [program, *(f"--{flag}" for flag in flags.split())]

    def run(path, action):
        arguments = [*command, f"--user-data-dir={tmp_path / 'profile'}", action, path.as_uri()]
        return subprocess.run(
            arguments, capture_output=True, check=True, timeout=90
        ).stdout.decode()

    return run


MEASURE = """
<pre></pre><script>
onload = () => document.querySelector("pre").textContent = JSON.stringify(
  [...document.querySelectorAll("iframe")].map(({contentDocument: page, contentWindow: view}) => ({
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    fetched: view.performance.getEntriesByType("resource").length,
    plots: [...page.querySelectorAll("svg")].map(plot => plot.getBoundingClientRect().width),
  })))
</script>"""


def test_pages_fit_a_phone_and_a_desktop_in_a_browser(ames, chromium, tmp_path):
    pages = [html.escape(path.read_text("utf-8")) for path in ames[0].glob("*.html")]
    frames = [f'<iframe width={w} srcdoc="{page}"></iframe>' for page in pages for w in (360, 1200)]
    (tmp_path / "frames.html").write_text(
        "<meta charset=utf-8>" + "".join(frames) + MEASURE, "utf-8"
    )
    dom = chromium(tmp_path / "frames.html", "--dump-dom")
    views = json.loads(re.search(r"<pre>(\[.*?)</pre>", dom)[1])
    assert len(views) == 4
    for view in views:
        assert (view["overflow"], view["fetched"]) == (0, 0)
        assert 300 < min(view["plots"]) <= max(view["plots"]) < 600


def test_each_query_prints_on_sheets_of_its_own(chromium, tmp_path):
    model = KNNRegressor(2).fit({"x": range(9)}, range(9))
    write_explanations(tmp_path / "cases.html", model.explain({"x": [0.5, 3.5, 7.5]}))
    chromium(tmp_path / "cases.html", f"--print-to-pdf={tmp_path / 'cases.pdf'}")
    assert len(re.findall(rb"/Type /Page\b", (tmp_path / "cases.pdf").read_bytes())) == 3


def test_a_plot_hides_addresses_that_it_would_cut_short(tmp_path):
    agents = [f"{name}.featherstonehaugh@example.com" for name in ("ann", "bo")] * 30
    table = {"x": np.arange(60.0) % 2 + np.arange(60) / 50}
    write_report(tmp_path / "page.html", KNNClassifier().fit(table, agents), table, agents)
    assert "feather" not in (tmp_path / "page.html").read_text("utf-8")


def test_several_targets_are_rounded_like_one(tmp_path):
    X = np.random.default_rng(0).uniform(1, 9, (40, 2))
    write_report(tmp_path / "page.html", KNNRegressor().fit(X, X), X, X)
    assert re.search(
        r"The truth is \d\.\d{1,3}, \d\.\d{1,3};", (tmp_path / "page.html").read_text("utf-8")
    )


def test_an_auto_models_columns_are_described_as_learned(tmp_path):
    X = np.random.default_rng(0).normal(size=(80, 2))
    y = X.sum(1) > 0
    write_report(tmp_path / "page.html", AutoKNNClassifier().fit(X, y), X, y)
    page = (tmp_path / "page.html").read_text("utf-8")
    assert page.count(">learned<") == 2
    assert "z-score" not in page
