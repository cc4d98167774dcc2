"""Recognise a currency in a spreadsheet's number format, so that outputs can show the same."""

import re

CURRENCY = re.compile(r"[$£€¥₹₩₽₺₪₫฿₱₦]|\b(?:USD|EUR|GBP|CHF|CAD|AUD|JPY|INR|kr|zł|Kč)\b")


def currency_in(code: str) -> tuple[str, str]:
    r"""Return the currency that a number format puts before and after the digits.

    >>> currency_in('"$"#,##0'), currency_in(r"#,##0.00\ [$€-407]"), currency_in("[$-409]0")
    (('$', ''), ('', ' €'), ('', ''))
    """
    code = re.sub(r"\[\$([^]-]*)[^]]*\]", r"\1", code.partition(";")[0])
    code = re.sub(r'\[[^]]*\]|[_*].|["\\]', "", code)  # colours, padding and quoting
    parts = re.fullmatch(r"([^#0?]*)[#0?][#0?.,]*([^#0?]*)", code)
    if not parts or not CURRENCY.search(code):
        return "", ""
    return parts[1].lstrip(), parts[2].rstrip()
