"""The parts of `export` that depend on neither a task nor Spark: planning, file writers and the methods note."""
