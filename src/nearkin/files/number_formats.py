"""Recognise a currency or a date in a spreadsheet's number format, so outputs can follow it."""

import re

from nearkin.table.parsing.amounts import CURRENCY_CODE, CURRENCY_SIGN

CURRENCY = re.compile(rf"{CURRENCY_SIGN}|\b(?:{CURRENCY_CODE})\b")
_DATE_PARTS = {
    **{"d": "4", "dd": "04", "m": "3", "mm": "03", "mmm": "Mar", "mmmm": "March"},
    **{"yy": "21", "yyyy": "2021"},
}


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


def date_example(code: str) -> tuple[str, str] | None:
    """Return 4 March 2021 as a number format shows it, and its date order; None for no date.

    >>> date_example("mm/dd/yyyy"), date_example("d-mmm-yy;@"), date_example("0.00")
    (('03/04/2021', 'mdy'), ('4-Mar-21', 'dmy'), None)
    """
    code = re.sub(r'\[[^]]*\]|["\\]', "", code.partition(";")[0].lower())
    parts = re.findall(r"[a-z]+", code)
    if sorted(part[0] for part in parts) != ["d", "m", "y"] or not _DATE_PARTS.keys() >= {*parts}:
        return None
    order = "dmy" if parts[0][0] == "d" else "mdy"
    return re.sub(r"[a-z]+", lambda part: _DATE_PARTS[part[0]], code), order
