"""The tables and reports that a run leaves behind."""
