"""The distances that re-rank: their errors and times beside plain Euclidean k-NN.

`mnist` fits on the 60,000 training images and predicts the 10,000 test images. `validation` holds
out the last 10,000 training images instead; use that one to choose settings.
"""

from functools import partial

from harness import DATA, best_time, main, report

# isort: split
import numpy as np
from sklearn.neighbors import KNeighborsClassifier

from nearkin import KNNClassifier

K = 3
TARGETS = {"tangent": "1.2%", "distortion": "0.55%"}


def digits(held_out):
    with np.load(DATA / "mnist.npz") as data:
        X, y = data["x_train"].reshape(-1, 784), data["y_train"]
        if held_out:
            return X[:50_000], y[:50_000], X[50_000:], y[50_000:]
        return X, y, data["x_test"].reshape(-1, 784), data["y_test"]


def fit_predict(y, model, X, queries):
    return model.fit(X, y).predict(queries)


def mnist(held_out=False):
    X, y, queries, actual = digits(held_out)
    peer = KNeighborsClassifier(K, n_jobs=-1), X.astype(np.float32), queries.astype(np.float32)
    runs = {"scikit-learn, Euclidean": peer}  # its fast path needs floats
    for metric in TARGETS:
        model = KNNClassifier(K, metric=metric, metric_params={"shape": (28, 28)})
        fit_predict(y, model, X, queries[:100])  # compile
        runs[metric] = model, X, queries
    for name, run in runs.items():
        seconds, predicted = best_time(partial(fit_predict, y, *run))
        error, target = np.mean(predicted != actual), TARGETS.get(name, "")
        split = "validation" if held_out else "test"
        report(f"MNIST {split}, k={K}", name, f"{error:.2%}", f"{seconds:.3g} s", target)


def dann():
    """One class lies in a shell round the other in four columns; six more columns are noise."""
    random = np.random.default_rng(0)
    pool = random.normal(size=(100_000, 10))
    X = np.vstack([pool[(pool[:, :4] ** 2).sum(1) > 9][:5000], random.normal(size=(5000, 10))])
    y, train = np.repeat([0, 1], 5000), np.arange(10_000) % 10 == 0
    for metric in "euclidean", "dann":
        model = KNNClassifier(metric=metric).fit(X[train], y[train])
        seconds, score = best_time(partial(model.score, X[~train], y[~train]))
        report(
            "shell in noise, 1,000 rows, k=5", metric, f"{1 - score:.1%}", f"{seconds:.3g} s", ""
        )


CASES = {"mnist": mnist, "validation": partial(mnist, held_out=True), "dann": dann}

if __name__ == "__main__":
    main(CASES)
