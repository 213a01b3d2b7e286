"""The workspace: its directory layout, table schemas, Parquet I/O and catalog."""
