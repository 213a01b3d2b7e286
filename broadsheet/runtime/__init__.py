"""The host system, and the code and settings that are sent to a cluster."""
