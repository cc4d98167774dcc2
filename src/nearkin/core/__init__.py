"""What every estimator is made of: training rows, targets, weighting, aggregation and folds."""
