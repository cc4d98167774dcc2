"""The whole job in a real browser."""

import shlex
import shutil
from contextlib import ExitStack

import polars as pl
import pytest
from playwright.sync_api import expect, sync_playwright

import nearkin

PATIENCE = 30_000  # milliseconds. The fixture `files` has compiled the search already.

expect.set_options(timeout=PATIENCE)

# Controls without a name, and whether the page is wider than its window.
FAULTS = """() => [
  ...[...document.querySelectorAll("input, select")]
    .filter((one) => !one.labels.length && !one.ariaLabel).map((one) => one.outerHTML),
  ...(document.documentElement.scrollWidth > innerWidth ? ["too wide"] : []),
]"""


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def visit(browser, serving):
    """Start a server and open its address. No script may fail, or ask anything of another host."""
    problems = []

    def open_page(path=None):
        server, _ = stack.enter_context(serving(path))
        context = stack.enter_context(browser.new_context(viewport={"width": 820, "height": 900}))
        context.set_default_timeout(PATIENCE)
        context.on("weberror", problems.append)
        context.on("console", lambda line: "Policy" in line.text and problems.append(line.text))
        context.on("request", lambda one: server.origin in one.url or problems.append(one.url))
        page = context.new_page()
        page.goto(server.address())
        return page

    with ExitStack() as stack:
        yield open_page
    assert problems == []


def settled(page):
    expect(page.locator("#page")).not_to_have_attribute("aria-busy", "true")
    assert page.evaluate(FAULTS) == []


def enter(page, label, value):
    page.get_by_label(label).first.fill(value)
    page.keyboard.press("Enter")
    settled(page)


def click(page, name, role="link"):
    page.get_by_role(role, name=name).first.click()
    page.wait_for_load_state()
    settled(page)


def answer(page):
    settled(page)
    return float(page.locator(".answer-now strong").inner_text().replace(",", "").rstrip("%"))


def comparables(page):
    settled(page)
    return page.locator(".grid th[data-id]").evaluate_all("all => all.map(one => one.dataset.id)")


def test_from_a_spreadsheet_to_a_model_and_its_command(visit, files, command, tmp_path):
    for name in "sales.csv", "new.csv":  # a zip is a category already, and gets no hint
        pl.read_csv(files / name).rename({"zip": "zone code"}).write_csv(tmp_path / name)
    page = visit()
    settled(page)
    page.set_input_files("input[type=file]", tmp_path / "sales.csv")
    page.get_by_label("What do you want to predict?").select_option("price")
    click(page, "Leave out list price")
    expect(page.get_by_label("Use list price")).not_to_be_checked()
    click(page, "Treat as category")
    page.get_by_label("Only an earlier sold").check()
    page.get_by_label("sold within").fill("12 months")
    enter(page, "Distance within", "1 mile")
    page.reload()
    expect(page.get_by_label("sold within")).to_have_value("12 months")
    expect(page.get_by_label("Kind of zone code")).to_have_value("unordered")

    page.get_by_role("button", name="Fit the model").click()
    expect(page.get_by_role("heading", name="What each difference is worth")).to_be_visible()
    page.wait_for_function("() => document.querySelector('figure img').naturalWidth > 0")
    settled(page)
    with page.expect_download() as saving:
        page.get_by_role("link", name="Download the model").click()
    saving.value.save_as(tmp_path / "page.nearkin")
    model = nearkin.load(tmp_path / "page.nearkin")
    assert model.within == {"sold": "12 months", ("latitude", "longitude"): "1 mile"}

    _, _, table, *options = shlex.split(page.locator("#command").inner_text())
    command("fit", tmp_path / table, *options, "-o", tmp_path / "shell.nearkin")
    answers = [
        command("predict", tmp_path / name, tmp_path / "new.csv", "--json")
        for name in ("page.nearkin", "shell.nearkin")
    ]
    assert answers[0] == answers[1]
    page.go_back()
    expect(page.get_by_label("Distance within")).to_have_value("1 mile")


def test_find_a_case_change_its_comparables_and_undo(visit, files):
    page = visit(files / "price.nearkin")
    click(page, "Answer cases")
    page.get_by_label("Search").press_sequentially("s-122 ELM")
    expect(page.locator(".rows tbody tr")).to_have_count(1)
    click(page, "Explain row 123")
    first, listed = answer(page), comparables(page)
    other_tab = page.context.new_page()
    other_tab.goto(page.url)

    page.get_by_label("Strike out").first.press("Enter")
    assert comparables(page)[0] == listed[1]
    struck = answer(page)
    enter(page, "Weight of", "50")
    expect(page.locator(".grid .weight").first).to_contain_text("50.0%")
    page.locator(".marker.candidate").last.click()
    page.locator(".picked-case").get_by_role("link", name="Add").click()
    expect(page.locator(".chips")).to_contain_text("Added")
    before = answer(page)
    enter(page, "area", str(int(page.get_by_label("area").first.input_value()) + 10))
    assert answer(page) - before == pytest.approx(10_000, abs=3000)
    expect(page.get_by_label("area").first).to_be_focused()

    changed = answer(page)
    page.reload()
    assert answer(page) == changed
    other_tab.reload()
    assert answer(other_tab) == first
    for count in 3, 2, 1:
        page.get_by_role("button", name="Undo").click()
        expect(page.locator(".chips li")).to_have_count(count)
    assert answer(page) == struck != first
    click(page, "Reset")
    assert (answer(page), comparables(page)) == (first, listed)


def test_type_a_case_and_mend_a_bad_value(visit, files, command):
    page = visit(files / "price.nearkin")
    click(page, "Answer cases")
    click(page, "Type in a case")
    page.get_by_label("town").first.select_option("Köln")
    enter(page, "area", "large")
    expect(page.locator("main [role=alert]")).to_contain_text("'large'")
    expect(page.get_by_label("town").first).to_have_value("Köln")
    enter(page, "area", "120")
    typed = ["--set", "town=Köln", "--set", "area=120", "--json"]
    (expected,) = command("predict", files / "price.nearkin", *typed)
    assert answer(page) == round(expected["prediction"])
    with page.expect_download() as saving:
        page.get_by_role("link", name="Workbook").click()
    assert saving.value.suggested_filename == "price comparables.xlsx"


def test_move_a_threshold_then_score_and_sort_a_file(visit, files, sales, tmp_path):
    page = visit(files / "dear.nearkin")
    caught = page.locator(".tiles dd").first
    usual = int(caught.inner_text())
    page.get_by_role("slider").fill("10")
    settled(page)
    assert int(caught.inner_text()) > usual
    click(page, "Keep this threshold", "button")
    expect(page.locator("#command")).to_contain_text("--threshold 0.1")

    click(page, "Answer cases")
    sales.tail(30).drop("zip").write_csv(tmp_path / "no zip.csv")
    page.set_input_files("input[type=file]", tmp_path / "no zip.csv")
    expect(page.locator("main [role=alert]").first).to_contain_text("zip")
    click(page, "Score the file without")
    click(page, "Probability of yes")
    expect(page.locator("[aria-sort=descending]")).to_have_text("Probability of yes")
    at = page.locator(".rows thead th").all_inner_texts().index("Probability of yes") + 1
    cells = page.locator(f".rows tbody td:nth-child({at})")
    risks = [float(text.rstrip("%")) for text in cells.all_inner_texts()]
    assert risks == sorted(risks, reverse=True)
    click(page, "Next")
    expect(cells).to_have_count(5)
    risk = float(cells.first.inner_text().rstrip("%"))
    click(page, "Explain row")
    assert answer(page) == pytest.approx(risk, abs=0.11)
