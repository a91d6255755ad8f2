"""Results as data sets for other libraries."""
