"""Handwritten digits, as in "Hands-On Machine Learning with R", chapter 8.

    python examples/mnist.py [mnist.npz] [--reference FOLDER] [--plots FOLDER]

The file holds `x_train` and `y_train`; without it MNIST is fetched from OpenML. The reference
folder holds splits.json and mnist_lgocv.json, the book's rows. Without it they are drawn at random.
"""

import argparse
import json
from pathlib import Path

import numpy as np
from sklearn.datasets import fetch_openml
from sklearn.model_selection import StratifiedShuffleSplit

from nearkin import KNNClassifier, KNNSearchCV, TableEncoder, evaluate
from nearkin.report import plot_confusion, plot_gallery, plot_image, plot_spread, plot_tuning
from nearkin.selection import column_spread, filter_importance


def load(path):
    if path:
        with np.load(path) as digits:
            return digits["x_train"].reshape(-1, 784), digits["y_train"]
    X, y = fetch_openml("mnist_784", version=1, return_X_y=True, as_frame=False, parser="liac-arff")
    return X[:60_000].astype(np.uint8), y[:60_000].astype(int)


def main(path, reference, plots):
    X, y = load(path)
    if reference:
        rows = json.loads((reference / "splits.json").read_text())["mnist_sample"]
        test = json.loads((reference / "mnist_lgocv.json").read_text())["validation_rows"]
        split = [(np.setdiff1d(range(len(rows)), test), test)]
    else:
        rows = np.random.default_rng(0).permutation(len(X))[:10_000]
        split = StratifiedShuffleSplit(1, test_size=0.3, random_state=0)
    X, y = X[rows], y[rows]

    described = TableEncoder(drop_near_zero_variance=True).fit(X).summary()
    kept = np.flatnonzero([row["used"] for row in described.rows])
    print(f"{len(kept)} of {X.shape[1]} pixels kept")
    grid = {"n_neighbors": range(3, 26, 2)}
    search = KNNSearchCV(KNNClassifier(), grid, cv=split).fit(X[:, kept], y)
    print(f"Best k = {search.curve_.best}: accuracy {search.best_score_:.2%}\n")
    result, importance = evaluate(search.out_of_fold_), filter_importance(X[:, kept], y)
    print(result)
    print("\nTop pixels:", *(f"V{pixel + 1}" for pixel in kept[importance.order()[:5]]))

    if plots:
        plots.mkdir(parents=True, exist_ok=True)
        heat = np.full(X.shape[1], np.nan)
        heat[kept] = importance.values
        plot_spread(X).figure.savefig(plots / "mnist_spread.png")
        plot_image(column_spread(X)).figure.savefig(plots / "mnist_spread_image.png")
        plot_tuning(search).figure.savefig(plots / "mnist_k.png")
        plot_confusion(result).figure.savefig(plots / "mnist_confusion.png")
        plot_image(heat).figure.savefig(plots / "mnist_importance.png")
        plot_gallery(X, result).figure.savefig(plots / "mnist_gallery.png")
    return kept, search, result, importance


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("path", nargs="?", type=Path, help="mnist.npz; else OpenML")
    parser.add_argument("--reference", type=Path, help="the folder of the book's rows")
    parser.add_argument("--plots", type=Path, help="a folder for the pictures")
    main(**vars(parser.parse_args()))
