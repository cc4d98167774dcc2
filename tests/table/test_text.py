"""Free text is recognised in any language, and compared by the TF-IDF of its terms."""

import tracemalloc
import zipfile
from collections import Counter
from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import nearkin
from nearkin import KNNClassifier, NearestNeighbors, TableEncoder
from nearkin.table import Summary
from nearkin.table.words import Vocabulary, WordCounts, split_words

ENGLISH = split_words("new roof quiet street large garden needs work close to school bright hall")
FIRST = ["Ann", "Bo", "Carla", "Dev", "Eli", "Fay", "Gus"]
LAST = ["Lee", "Ortiz", "Khan", "Novak", "Smith", "Ueda"]


def sentences(words, glue=" ", n_rows=80, lengths=(3, 9)):
    random = np.random.default_rng(0)
    return [glue.join(random.choice(words, random.integers(*lengths))) for _ in range(n_rows)]


TEXTS = {
    "english": sentences(ENGLISH),
    "titles": [text.title() for text in sentences(ENGLISH)],
    "repeats": sentences(ENGLISH) * 2,
    "tags": sentences(ENGLISH, ","),
    "russian": sentences(["новая", "крыша", "тихая", "улица", "большой", "сад", "рядом", "школа"]),
    "hindi": sentences(["नया", "घर", "शांत", "सड़क", "बड़ा", "बगीचा", "पास", "स्कूल"]),
    "chinese": sentences(["房子", "安静", "花园", "很大", "靠近", "学校", "厨房", "明亮"], ""),
    "japanese": sentences(["静かな", "部屋", "とても", "広い", "学校に", "近い", "キッチン"], ""),
    "thai": sentences(["บ้านใหม่", "เงียบสงบ", "สวนกว้าง", "ใกล้โรงเรียน", "ห้องครัว", "สว่าง"], ""),
    "a few sentences": sentences(ENGLISH, n_rows=6, lengths=(6, 9)),
}
OTHERS = {
    "names": [" ".join(name) for name in product(FIRST, FIRST[:2], LAST)],
    "names with titles": [f"{b}, Mr. {a} {a[::-1].title()}" for a, b in product(FIRST, LAST)],
    "addresses": [f"{at} North {LAST[at % 6]} Ave, Ames, IA" for at in range(80)],
    "german addresses": [f"Alte {LAST[at % 6]}straße {at}, 3011 Bern" for at in range(80)],
    "chinese addresses": [f"北京市朝阳区建国路{at}号" for at in range(80)],
    "codes": [f"AB-{at}-XY-Z{at}" for at in range(80)],
    "e-mail": [f"{a}.{b}@example.org" for a, b in product(FIRST, LAST)],
    "long labels": sentences(ENGLISH, n_rows=25) * 10,
}


@pytest.mark.parametrize("case", TEXTS | OTHERS)
def test_text_is_told_from_other_strings(case):
    cells = (TEXTS | OTHERS)[case]
    kind = TableEncoder().fit({"a": cells, "x": range(len(cells))}).field("a").kind
    assert (kind == "text") == (case in TEXTS)


def test_words_keep_their_marks_and_decimals():
    assert split_words("बड़ा घर, \uff2eEW 2.5GHz. £5") == ["बड़ा", "घर", "new", "2.5ghz", "£", "5"]


def naive_tf_idf(texts):
    def runs(text):
        padded = [f" {word} " for word in text.split()]
        return [w[at : at + n] for w in padded for n in (3, 4) for at in range(len(w) - n + 1)]

    halves = []
    for terms_of in str.split, runs:
        counts = [Counter(terms_of(text)) for text in texts]
        terms = sorted(set().union(*counts))
        table = np.array([[count[term] for term in terms] for count in counts])
        idf = 1 + np.log((1 + len(texts)) / (1 + (table > 0).sum(0)))
        weights = (table > 0) * (1 + np.log(table.clip(1))) * idf
        halves.append(weights / np.linalg.norm(weights, axis=1)[:, None])
    return np.hstack(halves) / 2**0.5


def test_tf_idf_and_distances_equal_the_naive_ones():
    texts = sorted(set(TEXTS["english"]))
    cosines = naive_tf_idf(texts) @ naive_tf_idf(texts).T
    matrix = Vocabulary.fit(texts).tf_idf(WordCounts.of(texts))
    assert_allclose((matrix @ matrix.T).toarray(), cosines, atol=1e-12)
    model = NearestNeighbors(len(texts), scale=None).fit({"remarks": texts})
    squares = model.kneighbors({"remarks": texts})[0] ** 2
    assert_allclose(squares, np.sort(2 - 2 * cosines), atol=1e-6)


def test_a_rare_word_finds_its_row_among_many_terms():
    texts = [f"{text} model{row * 7919}" for row, text in enumerate(sentences(ENGLISH, n_rows=500))]
    model = NearestNeighbors(1).fit({"title": texts})
    assert model.kneighbors({"title": [f"MODEL{123 * 7919}"]})[1].tolist() == [[123]]


@pytest.mark.parametrize("language", ["english", "chinese", "thai"])
def test_a_classifier_learns_from_text_alone_and_is_saved(language, tmp_path):
    texts = TEXTS[language]
    labels = [texts[0][:2] in text for text in texts]
    model = KNNClassifier(1).fit({"message": texts}, labels)
    model.save(tmp_path / "model")
    queries = {"message": [f"{text}!" for text in texts]}
    assert_array_equal(nearkin.load(tmp_path / "model").predict(queries), labels)


def test_a_missing_text_is_missing_and_an_unknown_one_is_far_from_all():
    encoder = TableEncoder().fit({"remarks": TEXTS["english"]})
    points = encoder.points({"remarks": [None, "", "N/A", "zzzz", "roof"]})
    assert encoder.notes(points)[0].ravel().tolist() == [True, True, True, False, False]
    assert points.numbers[3] @ points.numbers[4] == 0


def test_summaries_of_parts_give_the_same_encoder():
    table, encoder = {"remarks": TEXTS["english"]}, TableEncoder({"remarks": "text"})
    parts = [encoder.summarise({"remarks": TEXTS["english"][at::3]}) for at in range(3)]
    merged = encoder.fit_summary(Summary.merge(parts)).transform(table)
    assert_array_equal(merged, TableEncoder().fit_transform(table))


def test_a_column_can_be_a_category_and_give_its_words():
    columns = {"cpu": "category", "cpu words": {"kind": "text", "from": ["cpu"]}}
    encoder = TableEncoder(columns).fit({"cpu": OTHERS["long labels"]})
    assert [span.block for span in encoder.column_map_] == ["numbers", "codes"]


@pytest.mark.parametrize("estimator", [KNNClassifier, nearkin.AutoKNNClassifier])
def test_the_words_of_an_ignored_column_are_not_in_the_file(estimator, tmp_path):
    table = {"notes": [f"{text} zebra" for text in TEXTS["english"]], "x": range(80)}
    model = estimator(columns={"notes": "ignore"}).fit(table, np.arange(80) > 40)
    model.save(tmp_path / "model")
    with zipfile.ZipFile(tmp_path / "model") as file:
        assert not any(b"zebra" in file.read(name) for name in file.namelist())
    assert not model.encoder_.field("notes").parameters


def test_the_imputer_finds_donors_by_text_and_makes_none_up():
    texts = TEXTS["english"]
    table = {"remarks": [*texts, texts[5].upper(), None], "price": [*range(80), None, 1]}
    result = nearkin.KNNImputer(1).fit(table).impute(table)
    assert result.table == table | {"price": [*range(80), 5, 1]}
    assert "stays missing in 'remarks'" in result.notices[0]


def test_memory_follows_the_words_present():
    random = np.random.default_rng(0)
    texts = [
        " ".join(f"w{word:x}" for word in row) for row in random.integers(10**5, size=(3000, 7))
    ]
    tracemalloc.start()
    model = NearestNeighbors().fit({"remarks": texts})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3000 * len(model.encoder_.field("remarks").parameters["terms"]) / 2
