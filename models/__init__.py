"""The networks, their preprocessing and their recipes, in plain PyTorch."""
