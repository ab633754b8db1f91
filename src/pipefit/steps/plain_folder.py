"""TensorFlow and Beam read some paths as patterns, and then cannot find their own files."""

from __future__ import annotations

import glob
import tempfile


def plain_folder() -> tempfile.TemporaryDirectory[str]:
    """A temporary folder whose path holds no `[`, `*` or `?`, as the step's own scratch folder may."""
    return tempfile.TemporaryDirectory(prefix="pipefit-", dir="/tmp" if glob.has_magic(tempfile.gettempdir()) else None)
