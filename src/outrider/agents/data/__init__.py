"""Making, describing and exchanging datasets."""
