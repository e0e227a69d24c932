"""What one run does in the experiments that train on real data outside the engine."""
