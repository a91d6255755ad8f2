"""Exporting results as data sets for other libraries."""
