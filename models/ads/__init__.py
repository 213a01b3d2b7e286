"""The networks, preprocessing and training task for ads."""
