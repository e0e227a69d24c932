"""What `fwba fix` does: fit or apply a correction to a file's scores, and write the result."""
