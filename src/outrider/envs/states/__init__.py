"""Environments as planners see them: a context that lasts for an episode, and numbered states within it."""
