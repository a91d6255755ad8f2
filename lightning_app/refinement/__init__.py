"""Refine a tree with a language model: place unknown tags, check edges and describe tags."""
