"""Lorentz geometry, entailment cones, losses and heads."""
