"""Speed benchmarks. Most report a ratio to a reference implementation that is timed in the same run."""
