"""House prices from comparable homes, after "Hands-On Machine Learning with R", chapter 8.

python examples/ames.py [--splits splits.json] [--plots FOLDER]
"""

import argparse
import json
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.model_selection import RepeatedKFold, train_test_split

from nearkin import KNNRegressor, KNNSearchCV, NearestNeighbors, evaluate, sample_path
from nearkin.report import plot_importance, plot_map, plot_predictions, plot_tuning
from nearkin.selection import filter_importance


def distances(homes, columns, row, others, **options):
    """Return the distances from one home to some others."""
    search = NearestNeighbors(len(homes), **options).fit(homes[columns])
    apart, rows = search.kneighbors(homes[row, columns])
    return " and ".join(f"{distance:.7g}" for distance in apart[0][np.argsort(rows[0])][others])


def main(splits, plots):
    X = pl.read_csv(sample_path("ames"))
    y = X.drop_in_place("Sale_Price")
    size, rooms = ["Gr_Liv_Area", "Year_Built"], ["Bedroom_AbvGr", "Year_Built"]
    print("Homes 0 and 1, Euclidean:", distances(X, size, 0, [1]))
    print("Homes 0 and 1, Manhattan:", distances(X, size, 0, [1], metric="manhattan"))
    print("Home 422 to 423 and 5:", distances(X, rooms, 422, [423, 5]))
    print("The same, z-scored:", distances(X, rooms, 422, [423, 5], scale="zscore"))

    if splits:
        train = json.loads(splits.read_text())["ames_train"]
    else:
        train = train_test_split(range(len(X)), train_size=2054, random_state=0)[0]
    test = np.setdiff1d(range(len(X)), train)
    comparables = KNNRegressor(10).fit(X[train], y[train]).explain(X[test[:1]])
    print(f"\n{comparables.to_text(columns=4)}\n")

    folds = RepeatedKFold(n_splits=10, n_repeats=5, random_state=0)
    grid, scoring = {"n_neighbors": range(2, 26)}, "neg_root_mean_squared_error"
    search = KNNSearchCV(KNNRegressor(), grid, cv=folds, scoring=scoring).fit(X[train], y[train])
    print(f"On {len(train)} rows, best k = {search.curve_.best}: RMSE {-search.best_score_:,.0f}")
    result = evaluate(search, X[test], y[test], by="Year_Sold")
    print(result)

    if plots:
        plots.mkdir(parents=True, exist_ok=True)
        plot_map(comparables).figure.savefig(plots / "ames_map.png")
        plot_tuning(search).figure.savefig(plots / "ames_k.png")
        plot_predictions(result).figure.savefig(plots / "ames_predictions.png")
        importance = filter_importance(X[train], y[train])
        plot_importance(importance).figure.savefig(plots / "ames_importance.png")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--splits", type=Path, help="the book's rows; else a random split")
    parser.add_argument("--plots", type=Path, help="a folder for the pictures")
    main(**vars(parser.parse_args()))
