"""WordNet, vocabularies and trees of tags."""
