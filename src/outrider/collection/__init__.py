"""Playing a policy in a batch of environments, and what comes of it."""
