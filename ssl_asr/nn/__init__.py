"""Tensor operations on packed frames."""
