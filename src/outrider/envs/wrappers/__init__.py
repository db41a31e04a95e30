"""Wrappers over whole batches, so that one implementation serves every back end."""
