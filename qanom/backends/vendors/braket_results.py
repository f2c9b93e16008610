"""A Braket task's results, read from S3 with the device's own AWS settings."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from qanom.backends.service import CANCELLED, Rows


def downloaded(session: Any, task: dict[str, Any], is_set: bool) -> tuple[list[Any], float | None]:
    """Each circuit's result, and the seconds that a simulator took."""
    from braket.schema_common import BraketSchemaBase
    from braket.tasks import GateModelQuantumTaskResult, ProgramSetQuantumTaskResult

    key = f"{task['outputS3Directory']}/results.json"
    text = session.retrieve_s3_object_body(task["outputS3Bucket"], key)
    whole = json.loads(text)
    if not is_set:
        return [GateModelQuantumTaskResult.from_string(text)], _seconds([whole])
    if location := whole.pop("s3Location", None):
        _fetch_parts(session, whole, *location)
    for program, listed in zip(
        whole["programResults"], whole["taskMetadata"]["programMetadata"], strict=True
    ):
        # A circuit that was cancelled has no result of any kind.
        given = {result["inputsIndex"]: result for result in program["executableResults"]}
        indices = range(len(listed["executables"]))
        program["executableResults"] = [given.get(n) or _cancelled(n) for n in indices]
    schema = BraketSchemaBase.parse_raw_schema(json.dumps(whole))
    programs = ProgramSetQuantumTaskResult.from_object(schema).entries
    results = [entry for program in programs for entry in program.entries]
    return results, _seconds(whole["programResults"])


def _fetch_parts(session: Any, whole: dict[str, Any], bucket: str, prefix: str) -> None:
    """The SDK would fetch them with boto3's default profile and region."""

    def part(folder: str, name: Any) -> Any:
        if not isinstance(name, str):
            return name
        return json.loads(session.retrieve_s3_object_body(bucket, f"{folder}/{name}"))

    whole["taskMetadata"] = part(prefix, whole["taskMetadata"])
    for number, name in enumerate(whole["programResults"]):
        program = whole["programResults"][number] = part(prefix, name)
        folder = f"{prefix}/{name}".rpartition("/")[0]
        program["source"] = part(folder, program["source"])
        program["executableResults"] = [part(folder, one) for one in program["executableResults"]]


def _cancelled(index: int) -> dict[str, Any]:
    header = {"name": "braket.task_result.program_set_executable_failure", "version": "1"}
    failure = {"failureReason": CANCELLED, "retryable": True, "category": "SERVICE"}
    return {"braketSchemaHeader": header, "inputsIndex": index, "failureMetadata": failure}


def _seconds(results: Sequence[dict[str, Any]]) -> float | None:
    stated = (
        (result.get("additionalMetadata") or {}).get("simulatorMetadata") for result in results
    )
    return sum(facts["executionDuration"] for facts in stated if facts) / 1000 or None


def rows_of(results: Sequence[Any], measured: Sequence[str]) -> Rows:
    return [_bits_of(result, list(map(int, measured))) for result in results]


def _bits_of(result: Any, measured: Sequence[int]) -> np.ndarray | str:
    """A device lists the qubits in an order of its own."""
    if getattr(result, "measurements", None) is None:
        return getattr(getattr(result, "failureMetadata", None), "failureReason", CANCELLED)
    return result.measurements[:, list(map(list(result.measured_qubits).index, measured))]
