"""The network that classifies articles as local or non-local."""
