"""Every job, through every kind of input, on small, large and awkward tables.

The fastest peer that offers a job is the one compared. Where a peer would take minutes, it gets
fewer queries or rows, and so does nearkin.

``python width.py weakest`` runs only the cases in which nearkin gains least, mostly small jobs.
"""

from harness import compare, main  # isort: skip

import compileall
import subprocess
import sys
import tempfile
import warnings
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
from peers import IntelNeighbors, jobs
from scipy.spatial import cKDTree
from sklearn import impute, neighbors
from sklearn.compose import make_column_transformer
from sklearn.model_selection import GridSearchCV, KFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from workloads import Workload

import nearkin

K, KS = 10, [1, 5, 10, 25]
SMALL, MEDIUM, LARGE = 200, 20_000, 2_000_000
FOLDS = KFold(5, shuffle=True, random_state=0)
NO_TREES = ("5,000 columns", "far queries", "duplicates", "categories")  # they take minutes
LIBRARIES = {"scikit-learn": neighbors}
if IntelNeighbors:
    LIBRARIES["intelex"] = sys.modules["sklearnex.neighbors"]

warnings.simplefilter("ignore")


class Data:
    """Training rows, targets and queries of one awkward shape, as one library holds them."""

    def __init__(self, shape, rows, form="array", asked=None):
        random = np.random.default_rng(0)
        asked = asked or min(rows // 4, 5_000)
        width = 5_000 if shape == "5,000 columns" else 8
        factors = random.standard_normal((rows + asked, 5), np.float32)
        X = factors @ random.standard_normal((5, width), np.float32)
        X += random.standard_normal(X.shape, np.float32) / 4
        if shape == "sorted":
            X[:rows] = X[np.argsort(X[:rows, 0])]
        if shape == "duplicates":
            X[: rows - rows // 20] = X[random.integers(0, 50, rows - rows // 20)]
        self.values = X[:rows, 0] + X[:rows, 1].astype(float)
        cuts = np.linspace(0, 1, 1_001 if shape == "1,000 classes" else 4)[1:-1]
        self.labels = np.digitize(self.values, np.quantile(self.values, cuts))
        if shape == "far queries":
            X[rows:] += 30
        if shape == "30% gaps":
            X[:, 1:][random.random((len(X), width - 1)) < 0.3] = np.nan
        self.text = {"categories": list(range(8)), "mixed": [5, 6, 7]}.get(shape, [])
        self.numbers = [at for at in range(width) if at not in self.text]
        if form != "array":
            X = pd.DataFrame(X).add_prefix("x")
            words = np.array(["low", "fair", "good", "high"])
            for at in self.text:
                X[f"x{at}"] = words[np.digitize(X[f"x{at}"], [-1, 0, 1])]
            if shape == "identifiers":
                X["case"] = "C-" + pd.Series(random.permutation(len(X))).astype(str)
            if shape == "text labels":
                self.labels = pd.Series(np.array(["low", "fair", "high"])[self.labels])
        if form == "polars":
            X = pl.from_pandas(X)
            self.labels = pl.Series(self.labels)
        self.X, self.queries, self.shape = X[:rows], X[rows:], shape
        self.name = f"{shape}, {form}, {rows:,} rows, {asked:,} queries"
        self.target = "1x" if max(rows, asked) == SMALL else "2x"

    def steps(self):
        """Return what a scikit-learn user puts before the estimator, and no more."""
        if self.shape == "30% gaps":
            return [impute.SimpleImputer(), StandardScaler()]
        if not self.text and self.shape != "identifiers":
            return [StandardScaler()]
        levels = OneHotEncoder(handle_unknown="ignore", sparse_output=False, dtype=np.float32)
        return [make_column_transformer((StandardScaler(), self.numbers), (levels, self.text))]

    def estimators(self, name, **settings):
        """Return the peers' estimators, with each algorithm that might be the fastest."""
        rows, asked = len(self.X), len(self.queries)
        algorithms = ["brute"] * (rows * asked <= 1e9)
        few = rows == LARGE and asked <= 400  # too few to repay a tree
        algorithms += ["kd_tree"] * (not few and self.shape not in NO_TREES)
        found = {
            f"{library} {algorithm}": getattr(module, name)(algorithm=algorithm, **settings)
            for (library, module), algorithm in product(LIBRARIES.items(), algorithms)
        }
        if rows == LARGE and IntelNeighbors:
            found.pop("scikit-learn kd_tree", None)  # several times slower than the others
        threads = None if max(rows, asked) == SMALL else -1
        return {peer: model.set_params(n_jobs=threads) for peer, model in found.items()}

    def compare(self, job, ours, peers, check):
        compare(f"{job}: {self.name}", ours, peers, check, self.target)


def agree(data):
    """Check that answers are mostly equal. They differ by design where rows tie or have gaps."""
    least = 0.6 if data.shape in ("categories", "30% gaps", "duplicates") else 0.97

    def check(ours, theirs):
        same = np.isclose if np.asarray(ours).dtype.kind == "f" else np.equal
        assert np.mean(same(ours, theirs)) >= least

    return check


def predict(data, kind="Classifier"):
    y = data.labels if kind == "Classifier" else data.values

    def job(model):
        return lambda: model.fit(data.X, y).predict(data.queries)

    models = data.estimators(f"KNeighbors{kind}", n_neighbors=K)
    peers = {peer: job(make_pipeline(*data.steps(), model)) for peer, model in models.items()}
    data.compare(kind.lower(), job(getattr(nearkin, f"KNN{kind}")(K)), peers, agree(data))


def regress(data):
    predict(data, "Regressor")


def kneighbors(data):
    def ours():
        return nearkin.NearestNeighbors(K).fit(data.X).kneighbors(data.queries)[1]

    peers = jobs(Workload(None, data.target, K), data.X, data.queries)
    slow = ("brute", "FAISS", "scikit-learn") if len(data.X) == LARGE else ()
    if len(data.queries) == 1 or data.shape in NO_TREES:
        slow = ("tree", "SciPy")
    peers = {peer: job for peer, job in peers.items() if not any(word in peer for word in slow)}
    data.compare("kneighbors", ours, peers, agree(data))


def graph(data):
    def job(model):
        return lambda: model.fit(data.X).kneighbors_graph(data.queries, mode="distance").data

    models = data.estimators("NearestNeighbors", n_neighbors=K)
    peers = {peer: job(model) for peer, model in models.items()}
    check = partial(np.testing.assert_allclose, atol=1e-3)
    data.compare("graph", job(nearkin.NearestNeighbors(K)), peers, check)


def radius(data, method="radius_neighbors"):
    """The radius holds about ten rows for a typical query."""
    reach = np.median(nearkin.NearestNeighbors(K).fit(data.X).kneighbors(data.queries)[0][:, -1])

    def job(model):
        return lambda: getattr(model.fit(data.X), method)(data.queries, reach)

    def scipy():
        tree = cKDTree(data.X, balanced_tree=False)
        return None, tree.query_ball_point(data.queries, reach, workers=-1)

    def check(*found):
        ours, theirs = (f.nnz if "graph" in method else sum(map(len, f[1])) for f in found)
        np.testing.assert_allclose(ours, theirs, rtol=0.01)

    peers = {peer: job(model) for peer, model in data.estimators("NearestNeighbors").items()}
    peers |= {} if "graph" in method else {"SciPy": scipy}
    data.compare(method, job(nearkin.NearestNeighbors()), peers, check)


def radius_graph(data):
    radius(data, "radius_neighbors_graph")


def tune(data):
    def job(search):
        return lambda: search.fit(data.X, data.labels).cv_results_["mean_test_score"]

    ours = nearkin.KNNSearchCV(nearkin.KNNClassifier(), {"n_neighbors": KS}, cv=FOLDS)
    pipeline = make_pipeline(*data.steps(), neighbors.KNeighborsClassifier(n_jobs=-1))
    peer = GridSearchCV(pipeline, {"kneighborsclassifier__n_neighbors": KS}, cv=FOLDS)
    check = partial(np.testing.assert_allclose, atol=0.1 if data.text else 0.02)
    data.compare("tune", job(ours), {"GridSearchCV": job(peer)}, check)


def fill(data):
    def job(imputer):
        return lambda: np.asarray(imputer.fit(data.X).transform(data.queries))

    def check(ours, theirs):
        assert np.corrcoef(ours.ravel(), theirs.ravel())[0, 1] > 0.9

    peers = {"scikit-learn": job(impute.KNNImputer())}
    data.compare("impute", job(nearkin.KNNImputer()), peers, check)


def features(data):
    maker = nearkin.KNNFeatures(K, cv=FOLDS)
    pipeline = make_pipeline(*data.steps(), neighbors.KNeighborsRegressor(K, n_jobs=-1))

    def ours():
        made = np.asarray(maker.fit_transform(data.X, data.values))
        return made[:, [name.endswith("mean") for name in maker.get_feature_names_out()]][:, 0]

    peer = partial(cross_val_predict, pipeline, data.X, data.values, cv=FOLDS)
    data.compare("features", ours, {"cross_val_predict": peer}, agree(data))


FIT = """
import joblib
import pandas as pd
from sklearn.model_selection import KFold, cross_val_score
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

X, model = pd.read_csv("train.csv"), KNeighborsRegressor(10, n_jobs=-1)
y, model = X.pop("y"), make_pipeline(StandardScaler(), model)
print(cross_val_score(model, X, y, cv=KFold(5, shuffle=True, random_state=0)).mean())
joblib.dump(model.fit(X, y), "model.joblib")
"""
PREDICT = """
import joblib
import pandas as pd

predictions = joblib.load("model.joblib").predict(pd.read_csv("new.csv"))
pd.DataFrame({"prediction": predictions}).to_csv("out.csv", index=False)
"""


def commands(data):
    """One process scores a model out of fold and saves it, and another writes its predictions."""
    compileall.compile_dir(Path(nearkin.__file__).parent, quiet=2)  # as pip has done for the peer
    with tempfile.TemporaryDirectory() as folder:
        data.X.with_columns(y=data.values).write_csv(Path(folder, "train.csv"))
        data.queries.write_csv(Path(folder, "new.csv"))

        def run(*processes):
            for words in processes:
                subprocess.run(
                    [sys.executable, *words], cwd=folder, check=True, capture_output=True
                )
            return pl.read_csv(Path(folder, "out.csv"))["prediction"].to_numpy()

        fit = f"-m nearkin fit train.csv --target y -k {K} -o model --force".split()
        use = ["-m", "nearkin", "predict", "model", "new.csv", "-o", "out.csv", "--force"]
        ours = partial(run, fit, use)
        scripts = partial(run, ["-c", FIT], ["-c", PREDICT])
        data.compare("commands", ours, {"scripts": scripts}, agree(data))


ODD = ["sorted", "duplicates", "1,000 classes", "30% gaps", "far queries"]
FRAMES = ["pandas", "polars"]
FORMS = ["array", *FRAMES]
BOTH = [SMALL, MEDIUM]
GRIDS = [  # jobs, shapes, rows, forms, queries
    ([predict], ["plain"], [*BOTH, LARGE], FORMS, None),
    ([predict], ODD, BOTH, ["array"], None),
    ([predict], ["categories", "mixed", "identifiers", "text labels"], BOTH, FRAMES, None),
    ([predict], ["5,000 columns"], [SMALL, 2_000], FORMS, None),
    ([predict], ["sorted", "duplicates", "1,000 classes"], [LARGE], ["array"], 400),
    ([predict], ["mixed", "identifiers"], [LARGE], ["pandas"], 100),
    ([predict], ["identifiers", "text labels"], [LARGE], ["polars"], 100),
    ([predict, kneighbors], ["plain"], [LARGE], ["array"], 1),
    ([predict, kneighbors, radius], ["plain"], [SMALL], ["array"], 50_000),
    ([regress, kneighbors, graph, radius, radius_graph], ["plain"], BOTH, ["array"], None),
    ([kneighbors], ["sorted", "far queries"], BOTH, ["array"], None),
    ([kneighbors], ["plain"], [LARGE], ["array"], None),
    ([tune, features], ["plain", "mixed"], [SMALL, 5_000], FRAMES, None),
    ([tune], ["1,000 classes"], [5_000], ["array"], None),
    ([fill], ["30% gaps"], BOTH, FORMS, 200),
    ([commands], ["plain"], BOTH, ["polars"], None),
]
WEAKEST = [
    ([kneighbors], ["plain", "sorted", "far queries"], [SMALL], ["array"], None),
    ([graph, radius, radius_graph], ["plain"], [SMALL], ["array"], None),
    ([fill], ["30% gaps"], [SMALL], FORMS, 200),
    ([kneighbors, radius], ["plain"], [SMALL], ["array"], 50_000),
    ([kneighbors], ["far queries"], [MEDIUM], ["array"], None),
    ([kneighbors], ["plain"], [LARGE], ["array"], 1),
    ([predict], ["identifiers"], [MEDIUM], FRAMES, None),
    ([predict], ["identifiers"], [LARGE], FRAMES, 100),
    ([predict], ["5,000 columns"], [2_000], ["array"], None),
    ([commands], ["plain"], [MEDIUM], ["polars"], None),
]


def case(job, *data):
    job(Data(*data))


def cases(grids, prefix=""):
    return {
        f"{prefix}{job.__name__} {shape} {form} {rows} {asked or ''}": partial(
            case, job, shape, rows, form, asked
        )
        for *lists, asked in grids
        for job, shape, rows, form in product(*lists)
    }


CASES = cases(WEAKEST, "weakest ") if "weakest" in sys.argv else cases(GRIDS)

if __name__ == "__main__":
    main(CASES)
