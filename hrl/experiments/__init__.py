"""Whole experiments, built on the algorithms."""
