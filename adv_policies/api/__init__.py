"""Holds the function behind each command. Each takes settings, fills a run's folder and returns the result."""
