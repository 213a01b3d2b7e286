"""Labelled areas, the files that they are imported from, and the box labels derived from them."""
