"""The connection to a Ray cluster, its capacity and its Jobs API."""
