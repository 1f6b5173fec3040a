"""Films episodes. Frames are drawn with Pillow and numpy, so that no display or OpenGL is needed."""
