"""Exploration bonuses: each is one object with its own loss and state."""
