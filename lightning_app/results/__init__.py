"""A run's results: what the models found, and what the user decided."""
