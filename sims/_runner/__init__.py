"""The runner that all experiments share: it parses flags, computes runs and saves results."""
