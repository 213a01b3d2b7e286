"""Settings and rules for the weak labels of articles."""
