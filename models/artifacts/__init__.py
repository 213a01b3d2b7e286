"""Reading and publishing of model directories."""
