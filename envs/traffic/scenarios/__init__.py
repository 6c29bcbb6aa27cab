"""The traffic tasks: each declares a road, and what its agents observe, do and earn."""
