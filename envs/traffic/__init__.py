"""Traffic on SUMO. Importing this package loads neither SUMO nor PettingZoo."""
