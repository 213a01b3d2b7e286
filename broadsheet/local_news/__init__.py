"""The parts of the local-news task that need no Spark, Ray or PyTorch: articles, click logs, places and A/B tests."""
