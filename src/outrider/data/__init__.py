"""Datasets: reading, writing and recording them."""
