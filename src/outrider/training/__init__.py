"""The on-policy, off-policy and offline loops."""
