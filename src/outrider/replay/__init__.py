"""Experience that is kept: a ring in memory, trajectories on disk, datasets, and drawing from them."""
