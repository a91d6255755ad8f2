"""Semantic Category Discovery on ready embeddings: clustering, voting and naming."""
