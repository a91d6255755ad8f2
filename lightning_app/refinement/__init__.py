"""A language model's part in making a tree: placing tags, checking edges and describing tags."""
