"""The one runner behind every experiment: flags, chunks, the results folder and the summary."""
