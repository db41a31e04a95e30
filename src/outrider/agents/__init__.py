"""Learners, policies and bonuses that several methods use."""
