"""What simulates a batch of environments."""
