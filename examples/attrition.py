"""Who will leave? The attrition study of "Hands-On Machine Learning with R", chapter 8.

    python examples/attrition.py [--reference FOLDER] [--plots FOLDER]

The reference folder holds splits.json (the book's training rows) and attrition_folds.csv. Without
it the rows and folds are drawn at random, and the figures differ a little.
"""

import argparse
import json
from pathlib import Path

import polars as pl
from sklearn.model_selection import PredefinedSplit, RepeatedStratifiedKFold, train_test_split

from nearkin import KNNClassifier, KNNSearchCV, evaluate, sample_path
from nearkin.report import plot_importance, plot_roc, plot_tuning
from nearkin.selection import filter_importance

GRADES = ["Low", "Medium", "High", "Very_High"]
ORDERED = {
    "EnvironmentSatisfaction": GRADES,
    "JobInvolvement": GRADES,
    "JobSatisfaction": GRADES,
    "RelationshipSatisfaction": GRADES,
    "WorkLifeBalance": ["Bad", "Good", "Better", "Best"],
}


def main(reference, plots):
    staff = pl.read_csv(sample_path("attrition"))
    if reference:
        X = staff[json.loads((reference / "splits.json").read_text())["churn_train"]]
        repeats = pl.read_csv(reference / "attrition_folds.csv")
        folds = [fold for repeat in repeats for fold in PredefinedSplit(repeat).split()]
    else:
        X, _ = train_test_split(staff, train_size=1030, stratify=staff["Attrition"], random_state=0)
        folds = RepeatedStratifiedKFold(n_splits=10, n_repeats=5, random_state=0)
    y = X.drop_in_place("Attrition")

    recipe = {"preset": "zscore_all", "drop_near_zero_variance": "levels"}
    model = KNNClassifier(scale=recipe, columns=ORDERED)
    grid = {"n_neighbors": range(1, 344, 18)}
    search = KNNSearchCV(model, grid, cv=folds, scoring="roc_auc").fit(X, y)
    print(f"Best k = {search.curve_.best}: AUC {search.best_score_:.4f}")
    print(f"Largest k within one standard error: {search.curve_.one_se}\n")
    result, importance = evaluate(search.out_of_fold_), filter_importance(X, y, columns=ORDERED)
    print(result, importance, sep="\n\n")

    if plots:
        plots.mkdir(parents=True, exist_ok=True)
        plot_tuning(search).figure.savefig(plots / "attrition_k.png")
        plot_roc(result).figure.savefig(plots / "attrition_roc.png")
        plot_importance(importance).figure.savefig(plots / "attrition_importance.png")
    return search, importance


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--reference", type=Path, help="the folder of rows and folds")
    parser.add_argument("--plots", type=Path, help="a folder for the pictures")
    main(**vars(parser.parse_args()))
