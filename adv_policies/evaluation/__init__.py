"""Plays episodes, and turns them into scores, verdicts and gates."""
