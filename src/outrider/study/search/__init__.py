"""Tuning settings on validation, and confirming the winner on fresh seeds."""
