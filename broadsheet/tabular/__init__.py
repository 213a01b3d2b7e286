"""Readers of users' CSV, JSON and Parquet tables."""
