"""Training and testing one stage with MMEngine."""
