"""The `broadsheet` command. Jobs import their engine only when they run, so `--help` is quick."""
