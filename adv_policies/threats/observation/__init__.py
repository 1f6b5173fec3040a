"""Attacks on what the victim observes, within bounds on each entry."""
