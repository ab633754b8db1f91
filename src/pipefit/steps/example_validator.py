"""ExampleValidator's executor. Unlike TFX's, it stops the run on what it finds."""

from pathlib import Path
from typing import Any

import tensorflow_data_validation as tfdv
from tfx.types import artifact_utils

from pipefit.errors import UserError
from pipefit.steps.beam import BeamExecutor
from pipefit.steps.examples import split_label, split_names
from pipefit.steps.execute import Artifacts
from pipefit.steps.image_checks import check_images
from pipefit.steps.messages import set_fact
from pipefit.steps.outside_files import files_under
from pipefit.steps.schema_gen import read_schema
from pipefit.steps.statistics_gen import read_statistics

FILE_NAME = "SchemaDiff.pb"


class Executor(BeamExecutor):
    def Do(self, input_dict: Artifacts, output_dict: Artifacts, exec_properties: dict[str, Any]) -> None:
        (statistics,), (schema_artifact,) = input_dict["statistics"], input_dict["schema"]
        (output,), examples = output_dict["anomalies"], input_dict.get("examples", [])
        output.split_names, output.span = statistics.split_names, statistics.span
        schema = read_schema(files_under(schema_artifact.uri)[0])
        errors, warnings = list[str](), list[str]()
        for split, split_statistics in read_statistics(statistics).items():
            anomalies = tfdv.validate_statistics(split_statistics, schema)
            path = Path(artifact_utils.get_split_uri([output], split), FILE_NAME)
            path.parent.mkdir()
            path.write_bytes(anomalies.SerializeToString(deterministic=True))
            label = split_label(examples, split) if examples else split
            found = dict(sorted(anomalies.anomaly_info.items()))
            if anomalies.HasField("dataset_anomaly_info"):
                found["the whole split"] = anomalies.dataset_anomaly_info
            for name, anomaly in found.items():
                line = f"{label}, {name}: {anomaly.description.strip()}"
                (warnings if anomaly.severity == anomaly.WARNING else errors).append(line)
        problems = [_against_schema(errors, schema_artifact)] if errors else []
        try:
            for artifact in examples:
                check_images(artifact, self._make_beam_pipeline)
        except UserError as error:
            problems.append(str(error))
        if problems:
            raise UserError("\n".join(problems))
        set_fact(output, "warnings", warnings)
        output.set_json_value_custom_property("blessed", dict.fromkeys(split_names([statistics]), 1))


def _against_schema(errors: list[str], schema_artifact: Any) -> str:
    schema = schema_artifact.get_string_custom_property("schema_file") or "the schema"
    lines = [f"The data does not match {schema}:", *(f"  {line}" for line in errors)]
    return "\n".join([*lines, "Mend the data or, if the change is meant, edit the schema."])
