"""Graph layers, one a file."""
