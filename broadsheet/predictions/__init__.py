"""Storage, lookup and comparison of predictions, for any task."""
