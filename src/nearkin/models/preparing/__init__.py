"""Neighbours for preparing data. Each part consumes the ordinary search.

``imputer`` fills gaps: ``donors`` finds who may give a value, ``pools`` chooses it, ``cells`` puts
it in the user's own table and ``audit`` says what was done. ``features`` describes each row by its
neighbours, out of ``folds`` and for several k (``sweep``). ``odd_rows`` scores outliers and finds
contradicted labels. ``measures`` is what they share.
"""
