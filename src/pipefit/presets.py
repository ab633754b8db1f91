"""Reads the setting that says where pretrained weights come from. It imports no Keras."""

import os
import re

from pipefit.errors import UserError
from pipefit.storage import PROTOCOLS, scheme_of

HUBS = ("hf", "kaggle", "modelscope")


def name_or_folder(backbone: str) -> tuple[str | None, str | None]:
    """A name that keras-hub can look up, or a folder, whose content the cache has to watch. `none` is neither."""
    if backbone.lower() == "none":
        return None, None
    if scheme := scheme_of(backbone):
        if scheme not in (*HUBS, *PROTOCOLS):  # keras-hub would keep its first copy of such a folder for ever.
            known = ", ".join(f"{name}://" for name in (*HUBS, *PROTOCOLS))
            raise UserError(f"Cannot load a backbone from {scheme}://. Give a name, a folder, or one of {known}.")
        return (backbone, None) if scheme in HUBS else (None, backbone)
    path = os.path.abspath(os.path.expanduser(backbone))
    if os.path.isfile(path):
        raise UserError(f"The backbone {backbone} is a file. Give the folder that holds config.json and the weights.")
    if os.path.isdir(path) or backbone.startswith(("/", ".", "~")):  # A folder may exist in the pods alone.
        return None, path
    if re.fullmatch(r"[\w.-]+", backbone):
        return backbone, None
    raise UserError(f"The backbone {backbone} is no folder here. For a model on Hugging Face, write hf://{backbone}.")
