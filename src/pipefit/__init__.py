"""TFX pipelines whose every step says what it needs and stays inside it."""

import os

# These libraries report usage or check for updates by default. Each reads its variable when it is initialized, so the
# variables are set here, before any pipefit module can import one. Child processes inherit them.
TELEMETRY_OPT_OUTS = {
    "GCSFS_NO_TELEMETRY": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "ORT_DISABLE_TELEMETRY": "1",
    "PIP_DISABLE_PIP_VERSION_CHECK": "1",  # TFX runs pip to install a module_file.
}
os.environ.update({name: value for name, value in TELEMETRY_OPT_OUTS.items() if not os.environ.get(name)})
