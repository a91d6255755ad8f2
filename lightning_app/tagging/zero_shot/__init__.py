"""Tagging with no training, by a pretrained vision-language model."""
