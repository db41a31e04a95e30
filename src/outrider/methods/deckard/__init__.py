"""Adapters on a frozen policy, and DECKARD, which trains one for each thing that a tech tree needs gathered."""
