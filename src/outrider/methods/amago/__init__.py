"""AMAGO and AMAGO-2: off-policy RL that adapts in context (Grigsby et al., arXiv 2310.09971 and 2411.11188)."""
