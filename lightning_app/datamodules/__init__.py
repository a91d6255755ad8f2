"""LightningDataModules that load batches from folders and WebDataset shards."""
