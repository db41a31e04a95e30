"""Batches of environments under one episode contract."""
