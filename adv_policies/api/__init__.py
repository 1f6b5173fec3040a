"""Whole jobs: each takes settings and fills a run's folder."""
