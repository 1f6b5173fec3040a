"""Explains why a victim loses: by masking its observations, by its activations, and by cross-play."""
