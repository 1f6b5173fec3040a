"""The batched game protocol, and the games that implement it."""
