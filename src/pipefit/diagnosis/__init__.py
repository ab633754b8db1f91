"""`pipefit diagnose`: what happened to a pod, and what to change."""
