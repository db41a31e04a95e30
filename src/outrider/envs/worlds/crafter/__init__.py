"""Crafter (Hafner 2022, arXiv 2109.06780), compiled. Tests hold it to the `crafter` package step for step."""
