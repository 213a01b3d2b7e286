"""Options, output formatting and error handling that all commands share."""
