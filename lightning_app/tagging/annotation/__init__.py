"""From images to model-labelled tags: evidence for candidates, then their verification."""
