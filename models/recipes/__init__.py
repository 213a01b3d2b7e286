"""The built-in recipes, their schema and their loader."""
