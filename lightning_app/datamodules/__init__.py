"""Folders and WebDataset shards in, batches out."""
