"""One reader for each format of policy file."""
