"""The network, translators and training task for local news."""
