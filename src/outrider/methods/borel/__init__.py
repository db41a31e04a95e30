"""BOReL and off-policy VariBAD: RL on a state and a learnt belief about the task."""
