"""Parsing and merging of article files and click logs."""
