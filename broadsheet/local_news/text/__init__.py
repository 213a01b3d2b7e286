"""Text normalization, snippets and the gazetteer."""
