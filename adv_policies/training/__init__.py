"""The best response to frozen policies, and its recipes."""
