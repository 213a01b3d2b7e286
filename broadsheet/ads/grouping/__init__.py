"""Groups the boxes of a page into single advertisements and whole articles."""
