"""Sound: what can be added unheard, moving the explanation of a file, and what is kept of each."""
