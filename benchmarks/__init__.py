"""Speed and memory, as ratios against a well-written peer in the same run."""
