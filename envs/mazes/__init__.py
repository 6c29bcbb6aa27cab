"""Mazes, and the robots that walk them."""
