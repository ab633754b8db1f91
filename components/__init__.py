"""The detector: edit these files to change what the pipeline learns."""
