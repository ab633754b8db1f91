"""Starts a new project: the template, and the pipefit that made it as a wheel."""
