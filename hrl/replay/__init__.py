"""Preallocated arrays of experience, and the ways to sample them."""
