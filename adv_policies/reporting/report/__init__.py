"""The page that `audit` and `analyze` write."""
