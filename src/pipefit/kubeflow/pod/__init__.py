"""What runs inside a pod. Nothing here imports the kfp SDK."""
