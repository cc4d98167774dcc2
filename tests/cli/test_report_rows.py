import html
import re
from pathlib import Path

import polars as pl
import pytest

pytestmark = pytest.mark.usefixtures("folder")


def test_the_report_numbers_rows_as_the_commands_do_and_lists_used_columns_first(run):
    sales = pl.read_csv("sales.csv").select("owner", "area", "price")
    sales[2, "price"], sales[49, "price"] = None, 900_000
    sales.write_csv("odd.csv")
    run("fit odd.csv -t price --ignore owner -k 3 -o m.nk --report r.html")
    markup = Path("r.html").read_text("utf-8")
    page = " ".join(html.unescape(re.sub("<[^>]+>", " ", markup)).split())
    assert "The worst predictions row actual predicted 50 900,000" in page
    assert re.search(r"The hardest case\. The truth is 900,000[^A-Z]+ Case 50 ", page)
    assert page.index("area number") < page.index("owner ignore")
