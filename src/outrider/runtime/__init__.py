"""The run folder, checkpoints and logs. Nothing here knows reinforcement learning."""
