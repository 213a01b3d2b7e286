"""Discovery of the pages in a delivery, and their parsing into shards."""
