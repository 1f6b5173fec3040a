"""The user's own games."""
