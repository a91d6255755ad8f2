"""Labelling a discovery's images by answering questions, and estimating their accuracy."""
