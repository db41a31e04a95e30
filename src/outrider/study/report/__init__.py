"""From run folders to a page, a table and a figure. Nothing here imports torch or runs code that a folder names."""
