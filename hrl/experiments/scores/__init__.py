"""Scores of trained policies, of built-in controllers and of random actions."""
