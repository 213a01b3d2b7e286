"""The commands and summaries of the ads task."""
