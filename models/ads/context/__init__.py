"""The context network, which encodes a page once and classifies all its boxes jointly."""
