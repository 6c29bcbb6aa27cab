"""The names and limits of `hrl eval`."""

POLICY = "policy"  # what the `controller` column calls the trained policy
RANDOM = "random"
MAX_EPISODES = 100_000
