"""What the `tfx` command does on Kubeflow: compile, build the image, and talk to the API."""
