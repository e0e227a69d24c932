"""Measure a classifier's bias, name its cause, try fixes, and report. Start at `api.run_audit`."""
