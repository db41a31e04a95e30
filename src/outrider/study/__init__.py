"""Many runs: planning them, scheduling them, their statistics and their report."""
