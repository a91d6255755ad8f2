"""Lorentz geometry, entailment cones and losses."""
