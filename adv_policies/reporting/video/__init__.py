"""Films of episodes, drawn with Pillow and numpy so that no display or OpenGL is needed."""
