"""Selection of the pages and articles that people label, and the audit sample."""
