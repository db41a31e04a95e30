"""Scoring and filming a policy, apart from its training."""
