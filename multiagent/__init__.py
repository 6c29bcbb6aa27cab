"""Teams of policies, imported as `hrl.multiagent`. This version trains single agents only."""
