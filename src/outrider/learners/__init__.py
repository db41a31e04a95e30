"""Losses and their optimisers. A learner is blind to where its batch came from."""
