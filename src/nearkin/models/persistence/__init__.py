"""Save estimators to model files, and open them again."""
