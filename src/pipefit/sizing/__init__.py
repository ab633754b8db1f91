"""`pipefit tune`: requests from measured runs. Nothing here imports TensorFlow."""
