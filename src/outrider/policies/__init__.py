"""Networks that act, and the files that they are stored in."""
