"""Crops of people with 2D and 3D labels, for mesh recovery."""
