"""Videos, their side panel, and the window that shows them live."""
