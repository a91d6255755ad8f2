"""Scoring any tree of tags, with a trained tagger or with none."""
