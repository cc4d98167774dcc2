"""Tell free text from the other columns of strings: categories, codes, names and addresses.

Text has several words in a cell, many different cells, and words that come back in other cells.
"""

import re
from collections import Counter

import numpy as np

from nearkin.table.categories import Levels
from nearkin.table.identifiers import name_words
from nearkin.table.parsing.text import HAS_DIGIT
from nearkin.table.summaries import Tally
from nearkin.table.words import IDEOGRAPH, UNSPACED_LETTERS, checksums, split_words

_SAMPLED_CELLS = 500
_FEWEST_CELLS = 20  # distinct ones; of sentences, fewer will do
_FEWEST_SENTENCES = 5
_MOST_LEVELS = 1000  # more sentences than this are no category, however often they repeat
_PHRASE_REPEATS, _SENTENCE_REPEATS = 3, 5  # the most rows for each distinct cell
_FEWEST_WORDS, _SENTENCE_WORDS = 2.5, 6.0  # in the mean cell
_LEAST_SHARED = 0.25  # of the words, which must also be in another cell

_BREAK = re.compile(r"[\s,;|]+")
_LETTER = re.compile(r"[^\W\d_]")
_UNSPACED_LETTER = re.compile(f"[{UNSPACED_LETTERS}]")
_NAMED_LIKE_TEXT = re.compile(
    r"\b(?:title|desc|description|remarks?|comments?|notes?|messages?|text|reviews?|summary|"
    r"subject|body|headline|feedback|product|item|model|tags|keywords)\b"
)
_NAMED_LIKE_REMARKS = re.compile(r"\b(?:remarks?|comments?|notes?|feedback)\b")
_NAMED_LIKE_PERSON = re.compile(
    r"(?:(?:full|first|last|customer|client|patient|employee|owner|agent|contact) ?)name|"
    r"owner|agent|author|buyer|seller|contact|surname"
)
_NAMED_LIKE_ADDRESS = re.compile(
    r"(?:.* )?(?:address|addr|street|adresse|anschrift|dirección|direccion|indirizzo|endereço|"
    r"adres|адрес|地址|住所|주소)(?: (?:line )?\d| line)?"
)
_STREET = re.compile(
    r"\b(?:st|street|rd|road|ave?|avenue|dr|drive|ln|lane|blvd|boulevard|ct|court|cir|circle|way|"
    r"pl|place|ter|terrace|hwy|pkwy|close|apt|suite|rue|chemin|calle|avenida|rua|via|viale|piazza|"
    r"ul|ул|улица|проспект|jalan)\b|(?:stra(?:ß|ss)e|str\.|weg|gasse|platz|allee|straat|laan|"
    r"gatan|vej)(?!\w)|[路街道巷].{0,6}\d+[号號]|丁目|番地|[로길] ?\d|ถนน",
    re.IGNORECASE,
)
_HOUSE_NUMBER = re.compile(r"(?!19\d\d|20[0-3]\d)\d{2,5}[A-Za-z]?,? ")
_HONORIFIC = re.compile(r"\b(?:mr|mrs|ms|miss|dr|prof|herr|frau|mme|sr|sra)\b", re.IGNORECASE)
_PARTICLES = {"al", "bin", "da", "de", "del", "der", "di", "dos", "du", "la", "le", "van", "von"}


def is_text(name: str, tally: Tally) -> bool:
    """Say whether a column of strings is free text, such as titles, remarks or messages."""
    n_cells, n_rows = len(tally.levels), tally.counts[~tally.levels.missing].sum()
    if n_cells < _FEWEST_SENTENCES or not n_rows:
        return False
    if n_rows <= _PHRASE_REPEATS * n_cells:
        return has_words(name, tally)
    are_remarks = _NAMED_LIKE_REMARKS.search(name_words(name))  # which may be stock phrases
    if n_cells <= _MOST_LEVELS and n_rows > _SENTENCE_REPEATS * n_cells and not are_remarks:
        return False
    # Where cells repeat so often, only sentences are text. Short phrases are a category's labels.
    common = tally.take(np.argsort(-tally.counts * ~tally.levels.missing)[:_SAMPLED_CELLS])
    lengths = [_count_words(cell) for cell in common.levels.labels]
    usual = np.average(lengths, weights=common.counts * ~common.levels.missing)
    return bool(usual >= _SENTENCE_WORDS) and has_words(name, tally)


def has_words(name: str, tally: Tally, fewest_words: float = _FEWEST_WORDS) -> bool:
    """Say whether the cells are made of words that recur, and are neither names nor addresses."""
    levels = tally.levels
    if not levels.is_text or levels.ordered:
        return False
    cells = _sample(levels)
    lengths = np.array([_count_words(cell) for cell in cells])
    if not len(cells) or lengths.mean() < fewest_words:
        return False
    title = name_words(name)
    are_sentences, titled = lengths.mean() >= _SENTENCE_WORDS, _NAMED_LIKE_TEXT.search(title)
    if not titled and (_are_addresses(title, cells, lengths) or _are_names(title, cells, lengths)):
        return False
    if len(cells) < _FEWEST_CELLS:
        return bool(len(cells) == tally.counts[~levels.missing].sum() and (are_sentences or titled))
    words = Counter(word for cell in cells for word in set(split_words(cell)))
    shared = sum(count for count in words.values() if count > 1)
    return bool(are_sentences or shared >= _LEAST_SHARED * words.total())


def holds_addresses(name: str, tally: Tally) -> bool:
    """Say whether the cells are street addresses, with house numbers."""
    cells = _sample(tally.levels)
    numbered = np.mean([bool(HAS_DIGIT.search(cell) and " " in cell) for cell in cells]) >= 0.6
    lengths = np.array([_count_words(cell) for cell in cells])
    return bool(numbered and _are_addresses(name_words(name), cells, lengths))


def _sample(levels: Levels) -> np.ndarray:
    """Return some of the distinct cells, the same ones in any order of the rows."""
    cells = levels.values[~levels.missing]
    if len(cells) > _SAMPLED_CELLS:
        cells = cells[np.argpartition(checksums(cells), _SAMPLED_CELLS)[:_SAMPLED_CELLS]]
    return np.asarray(cells)


def _count_words(cell: str) -> float:
    """Count the pieces that hold a letter, with an estimate for scripts that have no spaces."""
    spaced = sum(1 for piece in _BREAK.split(cell) if _LETTER.search(piece))
    unspaced = len(IDEOGRAPH.findall(cell)) / 2 + len(_UNSPACED_LETTER.findall(cell)) / 5
    return max(spaced, unspaced)


def _mostly_capitalised(cell: str) -> bool:
    return not any(word.islower() and word not in _PARTICLES for word in cell.split())


def _are_addresses(title: str, cells: np.ndarray, lengths: np.ndarray) -> bool:
    if _NAMED_LIKE_ADDRESS.fullmatch(title):
        return True
    if lengths.mean() > 2 * _SENTENCE_WORDS:
        return False
    streets = [bool(HAS_DIGIT.search(cell) and _STREET.search(cell)) for cell in cells]
    houses = [bool(_HOUSE_NUMBER.match(cell)) and _mostly_capitalised(cell) for cell in cells]
    return bool(np.mean(streets) >= 0.6 or np.mean(houses) >= 0.7)


def _are_names(title: str, cells: np.ndarray, lengths: np.ndarray) -> bool:
    """Say whether cells are people's names: a few capitalised words, about as many in each."""
    if lengths.mean() >= _SENTENCE_WORDS:
        return False
    if _NAMED_LIKE_PERSON.fullmatch(title):
        return True
    if np.mean([_mostly_capitalised(cell) and not HAS_DIGIT.search(cell) for cell in cells]) < 0.9:
        return False
    if np.mean([bool(_HONORIFIC.search(cell)) for cell in cells]) >= 0.5:
        return True
    has_case = any(cell.lower() != cell.upper() for cell in cells)
    return bool(lengths.mean() <= (4.2 if has_case else 3.2) and lengths.std() < 0.8)
