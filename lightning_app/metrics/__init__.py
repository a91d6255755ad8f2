"""Metrics for discovery and tagging. Each is a pure function and a thin torchmetrics class."""
