"""Lets fused ops stand in for stock modules."""
