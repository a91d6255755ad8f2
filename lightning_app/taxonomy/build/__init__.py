"""Building and growing trees, including the default tree."""
