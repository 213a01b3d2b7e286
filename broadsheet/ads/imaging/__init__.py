"""Scan decoding, rectangle geometry and page overlays."""
