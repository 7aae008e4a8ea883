"""Layers that read images or feature maps. Each has its own module."""
