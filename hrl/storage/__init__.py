"""Run directories, checkpoints and logs. Nothing here is pickled."""
