"""Scoring, statistics and pictures."""
