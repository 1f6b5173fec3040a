"""Labelled pictures: reading them, and showing what an attack did to them."""
