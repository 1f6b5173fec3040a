"""Loading, saving and wrapping policies."""
