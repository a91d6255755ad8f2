"""Reading, printing and exporting trees."""
