"""The network base class, its inputs and the backbone towers."""
