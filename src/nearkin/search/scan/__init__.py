"""The index for dense rows: a k-d tree whose leaves are filtered with 8-bit arithmetic."""
