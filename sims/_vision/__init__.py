"""The networks of the experiments on images, and the cache of their weights and activations."""

# Where the small network can be cut, and how many of its layers come before each place.
LAYERS = {"conv1": 1, "conv2": 2, "conv3": 3, "dense": 4}
