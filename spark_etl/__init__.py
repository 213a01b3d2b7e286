"""The Spark jobs, which ingest, label and export."""
