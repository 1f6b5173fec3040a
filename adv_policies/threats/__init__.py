"""Threat models beyond taking a seat that is there: an attacker who edits what the victim observes."""
