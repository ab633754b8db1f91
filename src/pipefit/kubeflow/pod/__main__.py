"""A pod's command: python -m pipefit.kubeflow.pod JOB EXECUTOR_INPUT."""

import gc
import sys
import traceback

from pipefit.errors import UserError
from pipefit.kubeflow.job import Job
from pipefit.kubeflow.pod.exchange import Exchange
from pipefit.kubeflow.pod.metering import metered
from pipefit.kubeflow.pod.probe import probe
from pipefit.kubeflow.pod.stores import take_lent_keys
from pipefit.kubeflow.pod.work import work
from pipefit.names import DATA_PROBE
from pipefit.redaction import redact_text


def main(job_text: str, executor_input: str) -> None:
    job, exchange = Job.model_validate_json(job_text), Exchange(executor_input)
    take_lent_keys()
    try:
        with metered(job.step.id, exchange):
            (probe if job.step.id == DATA_PROBE else work)(job, exchange)
    except UserError as error:
        sys.exit(str(error))
    except Exception:
        sys.exit(redact_text(traceback.format_exc()).rstrip())
    exchange.finish()
    gc.freeze()  # Python would otherwise spend a second at exit looking for garbage.


if __name__ == "__main__":
    main(*sys.argv[1:])
