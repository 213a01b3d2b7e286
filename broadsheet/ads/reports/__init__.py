"""The HTML reports of the ads task, and their charts."""
