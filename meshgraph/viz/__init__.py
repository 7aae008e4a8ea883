"""Pictures for people. Nothing here needs a display or OpenGL."""
