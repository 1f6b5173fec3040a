"""A grid of runs: what they are, where they run, and the table that they end in."""
