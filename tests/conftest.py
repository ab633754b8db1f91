import os
import signal

import pipefit  # noqa: F401 (It disables telemetry before a test module imports onnxruntime.)

# No test downloads weights unless it asks to.
os.environ.setdefault("PIPEFIT_BACKBONE", "none")
# A shell starts a background job with SIGINT ignored. The commands that the tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
