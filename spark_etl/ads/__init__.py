"""The Spark plans of the ads task."""
