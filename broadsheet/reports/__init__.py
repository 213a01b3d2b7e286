"""Rendering and storage of self-contained HTML reports."""
