"""PPO, and RND with action balance on top of it."""
