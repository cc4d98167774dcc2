"""What do neighbour features from Ames's coordinates add to a linear and a boosted model?

Both models predict the log of the sale price. The features are made inside each training fold, so
the held-out sales play no part in them. Needs pandas.
"""

import numpy as np
import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from nearkin import KNNFeatures, sample_path

PLACE = ["Latitude", "Longitude"]
BASICS = ["Gr_Liv_Area", "Lot_Area", "Year_Built", "Full_Bath", "Garage_Cars", "Bldg_Type"]
MODELS = {"linear": RidgeCV(np.logspace(-1, 3, 9)), "boosted": HistGradientBoostingRegressor()}

homes = pd.read_csv(sample_path("ames"), keep_default_na=False)
prices = np.log(homes.pop("Sale_Price"))


def errors(model, table, neighbours):
    """Return each fold's root mean squared error. The raw coordinates are always there."""
    levels = OneHotEncoder(handle_unknown="ignore", min_frequency=20, sparse_output=False)
    parts = [
        ("passthrough", make_column_selector(dtype_include="number")),
        (levels, make_column_selector(dtype_exclude="number")),
    ]
    if neighbours:
        parts.append((KNNFeatures([3, 10, 30], metric="geographic"), PLACE))
    pipeline = make_pipeline(make_column_transformer(*parts), StandardScaler(), model)
    folds = KFold(5, shuffle=True, random_state=0)
    return -cross_val_score(
        pipeline, table, prices, cv=folds, scoring="neg_root_mean_squared_error"
    )


print("columns  model    without   with  change  folds improved")
for columns, table in {"basic": homes[BASICS + PLACE], "all": homes}.items():
    for name, model in MODELS.items():
        old, new = errors(model, table, False), errors(model, table, True)
        figures = f"{old.mean():.4f} {new.mean():.4f} {new.mean() / old.mean() - 1:+7.1%}"
        print(f"{columns:8} {name:9} {figures}  {(new < old).sum()} of {len(old)}")
