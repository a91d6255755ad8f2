"""Building and growing trees."""
