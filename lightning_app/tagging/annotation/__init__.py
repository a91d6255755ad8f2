"""Model-labelled tags for images: candidates are proposed from evidence, then verified."""
