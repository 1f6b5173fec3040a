"""Searches for a victim's worst case. Each attack method enters candidates, and they share one budget."""
