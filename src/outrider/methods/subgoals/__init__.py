"""A hierarchy: a high level names the next sub-goal, and a Q-network for each sub-goal reaches it."""
