"""The parts of training that depend on neither Ray nor DeepSpeed."""
