"""The classes of the public Python API, which `broadsheet` exports lazily."""
