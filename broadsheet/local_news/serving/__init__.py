"""The HTTP application of `broadsheet serve`."""
