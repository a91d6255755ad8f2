"""Words for what photos show: vocabularies, entry-level words, frequencies and prompts."""
