"""Tell the user which words of a file were taken as missing values."""

from collections import Counter, defaultdict
from collections.abc import Iterable

import polars as pl

from nearkin._utils.errors import Message, Setting, counted, listing, notify


class MissingWords:
    """Counts, by word and column, the cells that held a word and were read as missing."""

    def __init__(self) -> None:
        self._counts: dict[str, Counter[str]] = defaultdict(Counter)
        self._coded: dict[str, None] = {}

    def add(self, written: pl.DataFrame, read: pl.DataFrame, names: Iterable[str]) -> None:
        """Compare these columns of some rows as the file has them and as they were read."""
        for name in names:
            if name not in written or name not in read or written[name].dtype != pl.String:
                continue
            if read[name].dtype == pl.String and (read[name] == "NA").any():
                self._coded[name] = None
            if read[name].null_count() > written[name].null_count():
                words = written[name].filter(read[name].is_null()).drop_nulls().str.strip_chars()
                for word, count in words.alias("word").value_counts().sort("word").rows():
                    if word:
                        self._counts[word][name] += count

    def notify(self) -> None:
        """Name the words, and the columns in which ``NA`` is a value."""
        words = [
            f"{word!r} ({counted(counts.total(), 'cell')} in "
            f"{listing(map(repr, counts), 3, 'columns')})"
            for word, counts in self._counts.items()
        ]
        if words:
            notify(f"Taken as missing: {listing(words, 10, 'words')}.")
        if self._coded:
            notify(
                Message(
                    f"'NA' is a value in {listing(map(repr, self._coded), 3, 'columns')}. "
                    "If it means missing there, pass ",
                    Setting("gaps", "NA"),
                    ".",
                )
            )
