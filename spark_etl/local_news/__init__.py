"""The Spark plans of the local-news task."""
