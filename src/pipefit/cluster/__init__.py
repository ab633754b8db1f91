"""`pipefit plan`: what a Kubernetes cluster would do with a pod."""
