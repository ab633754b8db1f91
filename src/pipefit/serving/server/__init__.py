"""`pipefit serve`: one process, one copy of the model, and only as many requests as its memory holds."""
