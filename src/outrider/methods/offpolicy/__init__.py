"""DQN and SAC, online or from a dataset."""
