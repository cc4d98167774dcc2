"""Parse missing values, numbers, dates, durations and times of day as people write them.

The readers take the distinct values of one column of text, because only the whole column can say
whether ``1,234`` is over a thousand or ``03/04/2025`` is in March. What the values prove always
wins; the ``decimal`` and ``date_order`` arguments settle only what the values leave open.

`quantities`, `dates`, `times` and `cycles` each read one kind of column, with the steps that they
share in `readings`. `text`, `amounts` and `recognition` look at one value at a time.
"""

from nearkin.table.parsing.amounts import is_range
from nearkin.table.parsing.cycles import read_cycle_names
from nearkin.table.parsing.dates import (
    MONTH_NAMES,
    MONTHS,
    WEEKDAY_NAMES,
    is_compact_date,
    match_date,
    read_dates,
)
from nearkin.table.parsing.quantities import ambiguous_number, read_durations, read_numbers
from nearkin.table.parsing.readings import AmbiguousSpellingError, Reading, placeholder_notice
from nearkin.table.parsing.recognition import is_value, may_be_value
from nearkin.table.parsing.text import (
    MISSING_WORDS,
    TWO_LETTER_CODE,
    are_two_letter_codes,
    comparison_key,
    is_missing_word,
    level_key,
    tidy,
)
from nearkin.table.parsing.times import are_durations, is_duration, is_time, read_times

__all__ = [
    "MISSING_WORDS",
    "MONTHS",
    "MONTH_NAMES",
    "TWO_LETTER_CODE",
    "WEEKDAY_NAMES",
    "AmbiguousSpellingError",
    "Reading",
    "ambiguous_number",
    "are_durations",
    "are_two_letter_codes",
    "comparison_key",
    "is_compact_date",
    "is_duration",
    "is_missing_word",
    "is_range",
    "is_time",
    "is_value",
    "level_key",
    "match_date",
    "may_be_value",
    "placeholder_notice",
    "read_cycle_names",
    "read_dates",
    "read_durations",
    "read_numbers",
    "read_times",
    "tidy",
]
