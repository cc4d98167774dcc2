"""k-nearest-neighbour imputation (Troyanskaya and others, 2001), for mixed tables.

``imputer`` holds the estimator, and ``filling`` goes through the columns. For each, ``donors``
finds the nearest rows that have a value, and ``strategies`` picks one value from them. ``cells``
writes the values into a copy of the user's table, and ``audit`` says what was done.
"""
