"""A run's folder, its progress display and the user's errors."""
