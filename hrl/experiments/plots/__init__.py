"""Figures and tables of runs: found, grouped, summed up over seeds, and drawn."""
