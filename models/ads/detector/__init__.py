"""The page detector: one pass over a scan gives an advertisement mask and the regions of seven categories."""
