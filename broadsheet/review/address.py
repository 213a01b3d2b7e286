"""The default address of the review app. This module imports nothing, so that `--help` can use it."""

DEFAULT_PORT = 8700
DEFAULT_REVIEW_URL = f"http://127.0.0.1:{DEFAULT_PORT}/"
