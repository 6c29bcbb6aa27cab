"""Environments of several agents, as arrays with one slot per agent."""
