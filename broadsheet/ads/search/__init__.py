"""Finds words and phrases in the text of boxes, by scanning the Parquet files with Arrow."""
