"""Tell whether a single cell looks like a value, as opposed to a header or a category."""

from nearkin.table.parsing.amounts import split_amount, split_number
from nearkin.table.parsing.dates import split_date


def is_value(text: str) -> bool:
    """Say whether the text, on its own, looks like a number or a date."""
    number = split_number(text)
    return bool((number and not number.doubtful) or split_date(text))


def may_be_value(text: str) -> bool:
    """Say whether the text can be a number or a date, if the rest of its column agrees."""
    return bool(split_amount(text) or split_date(text))
