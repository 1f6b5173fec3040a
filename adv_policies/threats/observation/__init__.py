"""Attacks what the victim observes, by perturbing each entry within a bound."""
