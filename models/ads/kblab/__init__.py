"""The network of KBLab's paper, which classifies each box independently."""
