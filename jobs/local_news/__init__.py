"""The commands and summaries of the local-news task."""
