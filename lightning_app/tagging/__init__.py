"""Scoring images against any tree of tags, with a trained tagger or zero-shot."""
