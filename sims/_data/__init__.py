"""Real data that only the experiments use."""
