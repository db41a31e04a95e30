"""DECKARD: exploring a tech tree from a guess at it, with a sub-policy for each thing that must be gathered."""
