"""Writes the HTML report of `audit` and `analyze`."""
