"""The push gate, which both runners share: the model in service changes only for a better one.

`baseline` chooses the model to compare with, `held_out` the images, `verdict` decides, and `push` publishes.
"""
