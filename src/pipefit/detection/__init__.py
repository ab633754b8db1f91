"""Object detection data: the record convention, converters, checks and metrics. No TensorFlow."""
