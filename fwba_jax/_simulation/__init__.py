"""The simulator: plan a sweep's settings, then sample, fit, mitigate, measure and tabulate."""
