"""The threat models that disturb a victim itself: by a force, in its actions, or in its dynamics."""
