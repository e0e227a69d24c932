"""Data that only the experiments use: finding it, reading it and reshaping it."""
