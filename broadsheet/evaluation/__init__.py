"""Metrics, confidence intervals and score calibration for either task."""
