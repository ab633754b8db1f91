"""Options that `stream` and `serve` would otherwise ignore are usage errors."""

import pytest

from tests.cluster.helpers import pipefit

TOPICS = "--input=images", "--output=detections"  # Without --brokers, an accepted command line exits with 1.


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["serving", "--min-score=nan"], "nan is not a number"),
        (["serving", "--name=other"], "Remove --name"),
        (["--endpoint=http://127.0.0.1:9/v2/models/a", "--name=b"], "Remove --name"),
        (["serving", "--group="], "--group: it is empty"),
        (["serving", "--dead-letter="], "--dead-letter: it is empty"),
    ],
)
def test_an_ineffective_stream_option_is_a_usage_error(arguments, message):
    result = pipefit("stream", *TOPICS, *arguments)
    assert result.exit_code == 2 and message in result.output


def test_a_poll_interval_of_nan_is_a_usage_error():
    result = pipefit("serve", "serving", "--host=", "--poll-seconds=nan")
    assert result.exit_code == 2 and "nan is not a number" in result.output
