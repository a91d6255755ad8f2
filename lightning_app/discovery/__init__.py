"""Semantic Category Discovery on precomputed embeddings: clustering, voting and naming."""
