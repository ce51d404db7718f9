"""Running any operation by name: on one request, on a frame or on a file."""

from __future__ import annotations  # or Jupyter shows no signature that names a late import

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hyperset.api.feature_warnings import warn_feature_issues
from hyperset.api.sets import to_node_list, to_set_list
from hyperset.api.validation import get_side_index, parse_request, to_table_source
from hyperset.arguments import FilePath, FrameLike, Record, TableInput
from hyperset.inputs import READ_OPTION_NAMES, check_keywords, is_frame_input
from hyperset_core.errors import InputError
from hyperset_core.io.source import Source
from hyperset_core.operations import OPERATIONS, Operation, TableMapping

if TYPE_CHECKING:  # Arrow is imported only to read or write a table
    from hyperset_core.batch.files import BulkSummary
    from hyperset_core.batch.job import BatchJob, ProgressCallback

CLASS_NAMES_BY_MODEL_TYPE = {"catsetmat": "SetMatcher", "dhgnn": "NodeClassifier"}


class OperationRunner:
    """The generic entry points, which the methods for particular operations call."""

    _predictor: Any

    def run_operation(self, operation_name: str, /, **fields: Any) -> Any:
        """Return the response of the operation `operation_name` to the request `fields`.

        The name is the route's `operationId` in the OpenAPI document, and the fields are its body.
        """
        operation = self._get_operation(operation_name)
        if fields.keys() & {"model", "version"}:
            raise InputError("Leave out `model` and `version`: this object is the model that runs.")
        self._poll_store()
        return operation.execute(self._predictor, parse_request(operation, fields))

    def run_frame[F: FrameLike](
        self,
        operation_name: str,
        frame: F,
        /,
        *,
        progress: bool | ProgressCallback = False,
        **options: Any,
    ) -> F:
        """Run `operation_name` on each row of `frame`, and return it with the output columns.

        `options` are request fields for all rows, and reading options such as `columns`.
        """
        options, read_options = self._split_options(operation_name, options)
        if not is_frame_input(frame):
            raise InputError("frame: Give a frame. For a file, use run_file.")
        return self._run_frame(operation_name, frame, "frame", options, read_options, progress)

    def run_file(
        self,
        operation_name: str,
        file: TableInput,
        output: FilePath,
        /,
        *,
        progress: ProgressCallback = int,
        **options: Any,
    ) -> BulkSummary:
        """Run `operation_name` on each row of `file`, stream to `output`, and return row counts.

        `options` are request fields for all rows, and reading options such as `columns`.
        """
        options, read_options = self._split_options(operation_name, options)
        return self._run_file(operation_name, file, output, options, read_options, progress)

    def _run_frame(
        self,
        operation_name: str,
        frame: Any,
        argument_name: str,
        options: Record,
        read_options: Record,
        progress: bool | ProgressCallback = False,
    ) -> Any:
        """As `run_frame`. Error messages refer to `frame` as `argument_name`."""
        source = to_table_source(frame, argument_name, read_options)
        job = self._create_job(operation_name, source, options, read_options)
        return run_frame_job(job, progress)

    def _run_file(
        self,
        operation_name: str,
        file: TableInput,
        output: FilePath,
        options: Record,
        read_options: Record,
        progress: ProgressCallback,
    ) -> BulkSummary:
        from hyperset_core.batch.files import write_job_output
        from hyperset_core.batch.job import run_with_one_blas_thread

        source = to_table_source(file, "file", read_options)
        job = self._create_job(operation_name, source, options, read_options)
        mapping = self._get_table_mapping(operation_name)
        list_names = (*mapping.set_list_options, *mapping.node_list_options)
        other_inputs = [options.get(name) for name in list_names]
        other_inputs += (options.get("vectors") or {}).values()
        return run_with_one_blas_thread(write_job_output(job, Path(output), progress, other_inputs))

    def _create_job(
        self, operation_name: str, source: Source, options: Record, read_options: Record
    ) -> BatchJob:
        """Return the job for `source`, after reading any of `options` that is a table."""
        from hyperset_core.batch.job import create_job

        mapping = self._get_table_mapping(operation_name)
        schema = self._predictor.manifest.table_schema
        options = dict(options)
        side = options.get("side")
        if side is not None and "side" in mapping.table_options:
            get_side_index(side)
        for name in mapping.set_list_options:
            if options.get(name) is not None:
                options[name] = to_set_list(options[name], name, side, read_options, schema=schema)
                if not options[name].sets:
                    raise InputError(f"{name} is empty. Leave it out to use the known sets.")
        for name in mapping.node_list_options:
            options[name] = to_node_list(options.get(name), name, side, read_options, schema=schema)
        self._poll_store()
        return create_job(OPERATIONS[operation_name], self._predictor, source, options)

    def _poll_store(self) -> None:
        """Apply the store's changes to the predictor, before an operation. By default, none."""

    def _get_operation(self, operation_name: str) -> Operation:
        """Return the operation `operation_name`, or raise `InputError` if this model has none."""
        model_type = self._predictor.manifest.kind
        operation = OPERATIONS.get(operation_name)
        if operation and operation.model_type in (None, model_type):
            return operation
        valid_names = [
            name for name, other in OPERATIONS.items() if other.model_type in (None, model_type)
        ]
        raise InputError(
            f"A {CLASS_NAMES_BY_MODEL_TYPE[model_type]} has no operation {operation_name!r}. "
            f"Use one of {', '.join(valid_names)}."
        )

    def _get_table_mapping(self, operation_name: str) -> TableMapping:
        mapping = self._get_operation(operation_name).table_mapping
        if not mapping:
            raise InputError(
                f"The operation {operation_name!r} does not run row by row. Use run_operation."
            )
        return mapping

    def _split_options(
        self, operation_name: str, options: Mapping[str, Any]
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return the operation's options and the reading options. Reject any other name."""
        mapping = self._get_table_mapping(operation_name)
        field_names = OPERATIONS[operation_name].shared_field_types
        check_keywords(options, {*field_names, *mapping.table_options, *READ_OPTION_NAMES})
        read_options = {name: value for name, value in options.items() if name in READ_OPTION_NAMES}
        return {name: options[name] for name in options if name not in read_options}, read_options


def run_frame_job(job: BatchJob, progress: bool | ProgressCallback) -> Any:
    """Return the input frame of `job` with its output columns appended, and warn of issues."""
    from hyperset.progress import track_row_progress
    from hyperset_core.batch.frames import build_output_frame

    assert job.reader.table
    with track_row_progress(progress, len(job.reader.table.source.location)) as advance:
        frame = build_output_frame(job, advance)
    feature_counts = job.issue_counter.feature_counts
    warn_feature_issues(feature_counts["unseen_categories"], feature_counts["out_of_range"])
    return frame
