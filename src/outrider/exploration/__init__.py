"""Ways to explore: random actions, and bonuses, each of which is one object with its own loss and state."""
