"""Curating a collection: search, duplicates, label errors and outliers."""
