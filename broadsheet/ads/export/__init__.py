"""The export formats of the ads task."""
