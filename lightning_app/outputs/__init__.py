"""Writing a run's results: tables, reports, exports and sidecars."""
