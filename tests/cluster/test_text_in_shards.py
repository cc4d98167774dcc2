"""Text and vector columns give the same answers in shards as on one machine."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from nearkin import AutoKNNRegressor, KNNRegressor

dask = pytest.importorskip("dask")
dd = pytest.importorskip("dask.dataframe")
pd = pytest.importorskip("pandas")
distributed = pytest.importorskip("distributed")


@pytest.mark.parametrize("estimator", [KNNRegressor, AutoKNNRegressor])
def test_shards_equal_one_machine(estimator):
    random = np.random.default_rng(0)
    words = ["new", "roof", "quiet", "street", "large", "garden", "needs", "work", "bright"]
    remarks = [" ".join(random.choice(words, 6)) for _ in range(240)]
    vectors = random.normal(size=(240, 4))
    y = pd.Series(vectors[:, 0] + [text.count("roof") for text in remarks])
    X = pd.DataFrame({"remarks": remarks, "embedding": [None] * 70 + vectors[70:].tolist()})
    with (
        dask.config.set({"dataframe.convert-string": False}),
        distributed.Client(processes=False, n_workers=1, dashboard_address=None) as client,
    ):
        spread = (dd.from_pandas(part[:200], npartitions=3) for part in (X, y))
        there, here = estimator().fit(*spread, client=client), estimator().fit(X[:200], y[:200])
        assert_allclose(there.predict(X[200:]), here.predict(X[200:]), atol=1e-6)
        words = [
            m.explain(X[200:201]).to_dict()[0]["neighbours"][0]["words"] for m in (there, here)
        ]
        assert words[0] == words[1]
