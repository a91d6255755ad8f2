"""Algorithms on embeddings: k-means, whitening, nearest neighbours and near copies."""
