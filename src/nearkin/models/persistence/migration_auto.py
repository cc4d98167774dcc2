"""The part of `migration` that converts what an Auto model of format 1 learned."""

import numpy as np

from nearkin._utils.stored import State


def migrate_auto(old: State) -> State:
    """Return the fields that an Auto model adds to its training set, given that of format 1."""
    learned, calibration, tuning, rows, values, giveaways = old["lesson"]
    scores, variance, far_distance = calibration
    if tuning is not None:
        kept = {name: tuning[name] for name in ("ks", "mean", "name", "chosen")}
        tuning = kept | {"standard_error": tuning["spread"]}
    calibrator = {
        "nonconformity_scores": scores,
        "usual_variance": variance,
        "far_distance": far_distance,
        "labels": None,
        "probability_floor": 0.0,
        "heaped_ends": np.empty(0),
        "target_deviation": np.inf,
    }
    result = {
        "parameters": _parameters(learned),
        "calibrator": calibrator,
        "tuning": tuning,
        "held_out": {"rows": rows, "values": values, "folds": None, "groups": None},
        "latest_rows": None,
        "date": None,
        "notes": [],
        "giveaways": giveaways,
    }
    return {"fit_result": result, "scores": old["scores"], "unseen_as_missing": False}


def _parameters(old: State) -> State:
    embedding, basis = old["space"], old["space"]["grid"]
    hyperparameters = "k", "kernel", "strength", "ridge", "smoothing"
    return {
        "basis": {
            "sources": basis["sources"],
            "knots": basis["knots"],
            "category_functions": basis["levels"],
            "meridians": basis["meridians"],
            "derivations": [],
        },
        "embedding": {
            "coordinates": embedding["coordinates"],
            "mismatch_costs": embedding["costs"],
            "frequencies": embedding["mass"],
        },
        "additive_model": {
            "coefficients": old["curves"],
            "link": old["link"],
            "trend_errors": np.empty(0),
        },
        "hyperparameters": dict(zip(hyperparameters, old["settings"], strict=True)),
        "headroom": {"below": 0.0, "above": 0.0},
        "user_rates": [],
    }
