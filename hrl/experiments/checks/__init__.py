"""`hrl check`: what training would make of an environment."""
