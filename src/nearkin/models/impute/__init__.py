"""Fill missing values from the most similar rows."""
