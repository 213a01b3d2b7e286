"""The scorer and its optimized runtimes."""
