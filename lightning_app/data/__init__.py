"""Reading images: folders, shards, labels and decoding."""
