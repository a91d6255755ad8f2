"""HiTag: the trainable model, its alignment heads, and its training recipe."""
