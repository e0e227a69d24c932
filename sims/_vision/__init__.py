"""The image data and the networks of the experiments on images."""
