"""The networks of the experiments on images, and the cache of their weights and units."""
