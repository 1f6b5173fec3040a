"""Runs external games: the user's Gymnasium and PettingZoo environments, and batched simulators."""
