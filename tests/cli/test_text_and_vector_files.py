"""The commands take text, and vectors from a Parquet list column or a CSV cell."""

import json

import numpy as np
import polars as pl
import pytest

WORDS = ["paper", "lamp", "music", "window", "chair", "door", "cloud", "night", "stone", "prize"]


@pytest.fixture(params=["csv", "parquet"])
def path(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    random = np.random.default_rng(0)
    messages = [" ".join(random.choice(WORDS, 6)) for _ in range(120)]
    junk = np.array(["prize" in message for message in messages])
    vectors = (random.normal(size=(120, 4)) + junk[:, None]).round(3).tolist()
    vectors[2] = None
    table = pl.DataFrame({"message": messages, "label": np.where(junk, "junk", "ok")})
    if request.param == "csv":
        cells = [vector and json.dumps(vector) for vector in vectors]
        table.with_columns(embedding=pl.Series(cells)).write_csv("mail.csv")
    else:
        table.with_columns(embedding=pl.Series(vectors)).write_parquet("mail.parquet")
    return f"mail.{request.param}"


def test_a_model_predicts_and_explains(run, path):
    run(f"fit {path} -t label -o mail.nk")
    typed = "--set 'message=a prize for the lamp and chair' --set 'embedding=[1, 1, 1, 1]'"
    assert run(f"predict mail.nk {typed}").table["prediction"].to_list() == ["junk"]
    assert "both: prize" in run(f"explain mail.nk {typed}").out
    refused = run("predict mail.nk --set message=lamp --set 'embedding=[1, 2]'", status=1)
    assert "'embedding'" in refused.err


def test_similar_and_impute_write_the_vectors(run, path):
    neighbours = run(f"similar {path} --row 1 -k 2").table
    assert [len(json.loads(cell)) for cell in neighbours["embedding"]] == [4, 4]
    filled = run(f"impute {path} -o -").table
    assert {len(json.loads(cell)) for cell in filled["embedding"]} == {4}
