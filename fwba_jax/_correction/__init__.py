"""The arithmetic of every fix, in NumPy: offsets, calibration, thresholds and pruning."""
