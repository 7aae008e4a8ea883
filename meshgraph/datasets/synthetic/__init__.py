"""Renders of motion capture on a body."""
