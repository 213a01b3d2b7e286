"""Serving on Ray Serve and translation on Ray Data, for local news."""
