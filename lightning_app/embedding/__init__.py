"""Pretrained image and text encoders, the embedding cache and name indexes."""
