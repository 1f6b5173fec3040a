"""Tables and texts in files: reading them, what may be edited in them, their models, and what was found."""
