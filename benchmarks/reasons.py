"""What reasons cost, against the prediction that they explain."""

from harness import compare, main  # isort: skip

import numpy as np
import polars as pl

import nearkin

N_CASES = 20_000


def reasons(sample, target, estimator):
    table = pl.read_csv(nearkin.sample_path(sample))
    model = estimator().fit(table.drop(target), table[target])
    cases = table.drop(target).sample(N_CASES, with_replacement=True, seed=0)

    def check(ours, answers):
        np.testing.assert_allclose(ours.sum_horizontal(), answers.values[:, -1])

    peers = {"predicting": lambda: model.answer(cases)}
    compare(f"reasons, {sample}", lambda: model.reasons(cases), peers, check, 0.5)


if __name__ == "__main__":
    main(
        {
            "values": lambda: reasons("ames", "Sale_Price", nearkin.AutoKNNRegressor),
            "classes": lambda: reasons("attrition", "Attrition", nearkin.AutoKNNClassifier),
        }
    )
