"""Split text into words, and weigh its terms by TF-IDF.

A *term* is a word, or a run of three or four of a word's characters, which lets spelling variants
and inflections match. Scripts that are written without spaces have no marked words, so there every
run of two characters (three in Thai and its neighbours) stands for one, as in Lucene.

scikit-learn's vectorisers cut every text into character runs. Here each distinct word is cut once,
and a product of sparse matrices gives the texts' terms, which is several times faster. Terms are
known by their checksums, so a model needs no list of words.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain, count
from typing import NamedTuple, Self
from zlib import crc32

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from nearkin._utils.typing import Floats

Checksums = NDArray[np.uint32]

IDEOGRAPHS = "\u3005\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"
"""Chinese characters and Japanese kana, as the inside of a character class."""

UNSPACED_LETTERS = "\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff"
"""Thai, Lao, Tibetan, Burmese and Khmer."""

_UNSPACED = re.compile(f"([{IDEOGRAPHS}]+)|([{UNSPACED_LETTERS}]+)")
IDEOGRAPH = re.compile(f"[{IDEOGRAPHS}]")
_FULL_STOP = re.compile(r"\.(?:(?!\d)|(?<!\d\.))")
_MOST_TERMS = 60_000
_LONGEST_WORD = 40  # characters that are cut into runs


class _Separators(dict[int, str]):
    """A table for `str.translate` that turns punctuation into spaces, and sets symbols apart.

    A regular expression's word characters would break Hindi or Thai words at their vowel marks.
    """

    def __missing__(self, code: int) -> str:
        character = chr(code)
        category = unicodedata.category(character)
        if category == "Cf" or character in "\ufe0e\ufe0f":  # joiners and soft hyphens
            self[code] = ""
        elif category[0] in "LMN" or character == ".":
            self[code] = character
        else:
            self[code] = f" {character} " if category in ("Sc", "So") else " "
        return self[code]


_SEPARATORS = _Separators()


def split_words(text: str) -> list[str]:
    """Return a text's words in lower case.

    >>> split_words("New roof, 2.5 baths!"), split_words("北京大学")
    (['new', 'roof', '2.5', 'baths'], ['北京', '京大', '大学'])
    """
    text = unicodedata.normalize("NFKC", text).casefold().translate(_SEPARATORS)
    text = _FULL_STOP.sub(" ", text)
    return (text if text.isascii() else _UNSPACED.sub(_overlapping_runs, text)).split()


def join_runs(words: Iterable[str]) -> list[str]:
    """Join the overlapping runs of an unspaced script again, for display.

    >>> join_runs(["北京", "京大", "大学", "roof"])
    ['北京大学', 'roof']
    """
    joined: list[str] = []
    for word in words:
        if joined and len(word) > 1 and _UNSPACED.match(word) and joined[-1].endswith(word[:-1]):
            joined[-1] += word[-1]
        else:
            joined.append(word)
    return joined


def checksums(texts: Iterable[str]) -> Checksums:
    """Return a 32-bit checksum of each text."""
    return np.array([crc32(text.encode(errors="replace")) for text in texts], np.uint32)


class WordCounts(NamedTuple):
    """How often some texts use each of their words.

    Attributes
    ----------
    words : list of str
    counts : (texts, words) sparse array
    keys : (texts,) uint32
        A checksum of each text's words, whatever their order, case and punctuation.
    """

    words: list[str]
    counts: sparse.csr_array
    keys: Checksums

    @classmethod
    def of(cls, texts: Iterable[str]) -> Self:
        """Count the words."""
        index: dict[str, int] = defaultdict(count().__next__)  # numbers each new word
        rows = [list(map(index.__getitem__, split_words(text))) for text in texts]
        starts = np.cumsum([0, *map(len, rows)])
        columns = np.fromiter(chain.from_iterable(rows), np.int32, starts[-1])
        ones = np.ones(len(columns), np.uint32)
        counts = sparse.csr_array((ones, columns, starts), (len(rows), len(index)))
        counts.sum_duplicates()
        keys = counts @ (checksums(index) * np.uint32(0x9E3779B1))
        return cls(list(index), counts.astype(float), keys)


class Vocabulary(NamedTuple):
    """The terms of the training texts.

    Attributes
    ----------
    terms : (terms,) uint32
        Their checksums, ascending. Those of whole words are even, and those of runs are odd.
    idf : (terms,) float64
        Their inverse document frequencies, smoothed as in scikit-learn.
    """

    terms: Checksums
    idf: Floats

    @classmethod
    def fit(cls, texts: Sequence[str]) -> Self:
        """Learn the commonest terms of some distinct texts."""
        counted = WordCounts.of(texts)
        owners, found = _terms_of(counted.words)
        terms, columns = np.unique(found, return_inverse=True)
        shape = len(counted.words), len(terms)
        by_word = sparse.csr_array((np.ones(len(found)), (owners, columns)), shape)
        n_texts = np.bincount((counted.counts @ by_word).indices, minlength=len(terms))
        kept = np.sort(np.argsort(-n_texts, kind="stable")[:_MOST_TERMS])
        return cls(terms[kept], 1 + np.log((1 + len(texts)) / (1 + n_texts[kept])))

    def terms_by_word(self, words: Sequence[str]) -> tuple[sparse.csr_array, Checksums]:
        """Return how often each word holds each term, and the unknown terms, which come last."""
        owners, found = _terms_of(words)
        distinct, inverse = np.unique(found, return_inverse=True)
        at = self.terms.searchsorted(distinct)
        unknown = at == self.terms.searchsorted(distinct, "right")
        at[unknown] = len(self.terms) + np.arange(unknown.sum())
        shape = len(words), len(self.terms) + int(unknown.sum())
        counts = sparse.csr_array((np.ones(len(found)), (owners, at[inverse])), shape)
        return counts, distinct[unknown]

    def tf_idf(self, counted: WordCounts) -> sparse.csr_array:
        """Return (texts, terms), of length 1 at most, in which words and runs count equally.

        Unknown terms take up their part of the length, as rare ones. Otherwise the known words of
        a new text would weigh more than they did in training.
        """
        by_word, unknown = self.terms_by_word(counted.words)
        counts = counted.counts @ by_word
        counts.sort_indices()  # so that sums do not depend on the other texts
        columns, starts = counts.indices, counts.indptr
        idf = np.append(self.idf, np.full(len(unknown), self.idf.max(initial=1)))
        weights = (1 + np.log(counts.data)) * idf[columns]
        halves = 2 * np.repeat(np.arange(len(starts) - 1), np.diff(starts))
        halves += np.append(self.terms, unknown)[columns] & 1
        weights /= np.sqrt(2 * np.bincount(halves, weights**2))[halves]
        return sparse.csr_array((weights, columns, starts), counts.shape)[:, : len(self.terms)]


def _overlapping_runs(match: re.Match[str]) -> str:
    run, size = match[0], 2 if match[1] else 3
    return f" {' '.join(run[at : at + size] for at in range(max(len(run) - size, 0) + 1))} "


def _runs(word: str) -> Sequence[str]:
    if not word.isascii() and IDEOGRAPH.match(word):
        return word  # each character has a meaning of its own
    padded = f" {word[:_LONGEST_WORD]} "
    return [padded[at : at + size] for size in (3, 4) for at in range(len(padded) - size + 1)]


def _terms_of(words: Sequence[str]) -> tuple[NDArray[np.intp], Checksums]:
    """Return all the terms of some words, and the position of the word that each is from."""
    runs, positions = list(map(_runs, words)), np.arange(len(words))
    owners = np.append(positions, np.repeat(positions, np.array(list(map(len, runs)), int)))
    return owners, np.append(checksums(words) << 1, checksums(chain.from_iterable(runs)) | 1)
