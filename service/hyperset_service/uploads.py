"""The route that takes a file, and returns it with a model's predictions appended."""

import json
import shutil
import tempfile
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import IO, Annotated, Any, ClassVar, Literal

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, Field

from hyperset_core.batch.files import BulkSummary, write_job_output
from hyperset_core.batch.job import BatchJob, create_job
from hyperset_core.errors import InputError, Option, OverloadedError, TooLargeError
from hyperset_core.inference.chunks import Chunked
from hyperset_core.inference.dhgnn.interface import NodePredictor
from hyperset_core.inference.predictor import Predictor
from hyperset_core.io.readers import get_max_batch_rows
from hyperset_core.io.source import DELIMITED_SUFFIXES, JSON_SUFFIXES, Source, get_format_suffix
from hyperset_core.operations import OPERATIONS
from hyperset_core.options import DateOrder
from hyperset_service.access import AccessDeniedError, Role, get_role
from hyperset_service.bodies import FILE_BODY_SCHEMA, MAX_BODY_BYTES, BodyReader, iter_file_chunks
from hyperset_service.model_cache import ModelCache, ServedModel
from hyperset_service.predictions import PROBABILITY_BYTES
from hyperset_service.redaction import redact_job
from hyperset_service.time_slicing import TimeSlicer, cancel_on_disconnect

MAX_CONCURRENT_UPLOADS = 4  # for each worker process
MAX_ROWS = 200_000
MAX_CELLS = 20_000_000  # rows times columns, including the cells that short rows omit
MAX_DECOMPRESSED_BYTES = 64 * 2**20
MAX_OUTPUT_FILE_BYTES = 256 * 2**20
MAX_REPORTED_FEATURES = 10  # for each type of issue
MAX_REPORTED_NAME_LENGTH = 50
MAX_SUMMARY_BYTES = 3_000  # a proxy may reject a response with over 4 KiB of headers
FLOAT64_BYTES = 8
BINARY_SUFFIXES = ".xlsx", ".parquet"  # a small one can hold far more cells than it has bytes
MEDIA_TYPES = {
    "csv": "text/csv",
    "tsv": "text/tab-separated-values",
    "jsonl": "application/jsonl",
    "parquet": "application/vnd.apache.parquet",
}
TOO_LARGE_HINT = (
    "Send it in parts, or use `hyperset score` or `hyperset classify`, which have no limit."
)


class FileQuery(BaseModel, extra="forbid"):
    name: str = Field(
        max_length=300, description="The file's name, whose ending gives its type: `new.csv`."
    )
    model: str | None = Field(None, max_length=100, description="Needed if there are several.")
    version: int | None = Field(None, ge=1, lt=2**31)
    sheet: str | None = Field(None, pattern=r"^[^/\\#\x00]{1,31}$", description="Of a workbook.")
    output: Literal["csv", "tsv", "jsonl", "parquet"] = "csv"
    prior: float | None = Field(None, gt=0, lt=1, description="For a set matcher.")
    column: list[Annotated[str, Field(pattern=r"^\w+=.")]] = Field(
        [], description="`ROLE=NAME`, as in `id=ticket` or `left=cast`."
    )
    separator: str | None = Field(None, description="What joins a cell's members.")
    encoding: str = Field("utf-8-sig", pattern=r"^[\w-]{1,30}$")
    decimal: Literal[".", ","] | None = None
    date_order: DateOrder | None = None


@dataclass(frozen=True)
class UploadSource(Source):
    """A source with size limits. Messages show the caller's file name, not the server's path."""

    # Each is parsed whole, so gzip must not allow more than an uncompressed body does.
    max_line_length: ClassVar[int] = MAX_BODY_BYTES
    max_array_length: ClassVar[int] = MAX_BODY_BYTES
    max_column_count: ClassVar[int] = 10_000  # Arrow allocates about 8 kB for each column of a CSV

    probability_bytes_per_row: int = field(default=0, kw_only=True)  # in the response

    def __str__(self) -> str:
        return self.name

    def check_decompressed_size(self, compressed_bytes: int, decompressed_bytes: int) -> None:
        if decompressed_bytes > MAX_DECOMPRESSED_BYTES:
            raise TooLargeError(
                f"{self} unpacks to over {MAX_DECOMPRESSED_BYTES >> 20} MiB. {TOO_LARGE_HINT}"
            )

    def check_table_size(self, row_count: int, cell_count: int) -> None:
        if row_count > MAX_ROWS:
            raise TooLargeError(f"{self} has over {MAX_ROWS:,} rows. {TOO_LARGE_HINT}")
        if cell_count > MAX_CELLS:
            raise TooLargeError(
                f"{self} has over {MAX_CELLS:,} cells (rows times columns). {TOO_LARGE_HINT}"
            )
        if row_count * self.probability_bytes_per_row > MAX_OUTPUT_FILE_BYTES:
            max_rows = MAX_OUTPUT_FILE_BYTES // self.probability_bytes_per_row
            raise TooLargeError(
                f"{self} has over {max_rows:,} rows, so with this model's classes the response "
                f"would exceed the limit of {MAX_OUTPUT_FILE_BYTES >> 20} MiB. {TOO_LARGE_HINT}"
            )


def create_router(models: ModelCache) -> APIRouter:
    """Return the router of `POST /predict/file`, which serves `models`."""
    router = APIRouter(tags=["answers"])
    time_slicer = TimeSlicer("files", MAX_CONCURRENT_UPLOADS)

    @router.post(
        "/predict/file",
        response_class=StreamingResponse,
        responses={200: {"content": {media_type: {} for media_type in MEDIA_TYPES.values()}}},
        openapi_extra={"requestBody": FILE_BODY_SCHEMA},
    )
    async def score_file(request: Request, query: Annotated[FileQuery, Query()]) -> Response:
        """The body is a file of pairs or nodes, and the reply is its rows with the answers added.

        The header `Hyperset-Summary` has the model, the version and the counts, as JSON.
        Without the admin key, the fields that the JSON routes withhold are omitted or empty.
        """
        role = get_role(request)
        suffix = _parse_suffix(query.name)
        if role == Role.USER and suffix.startswith(BINARY_SUFFIXES):
            raise AccessDeniedError(
                403, "key", "A workbook or a Parquet file needs the admin key. Save it as CSV."
            )
        if time_slicer.is_full:
            raise OverloadedError
        with BodyReader(request) as body:
            content = await body.read()
            served_model = await models.get_model(None, query.model, query.version)
            work = time_slicer.run(_process_upload(served_model, role, query, suffix, content))
            file, summary = await cancel_on_disconnect(request, work)
        headers = {
            "Hyperset-Summary": summary,
            "Content-Disposition": f"attachment; filename=scored.{query.output}",
        }
        return StreamingResponse(iter_file_chunks(file), 200, headers, MEDIA_TYPES[query.output])

    return router


def _parse_suffix(file_name: str) -> str:
    """Return the format suffix of `file_name`, with any .gz. No other part reaches the disk."""
    suffix = get_format_suffix(Path(file_name))
    if suffix not in (*DELIMITED_SUFFIXES, *JSON_SUFFIXES, *BINARY_SUFFIXES):
        raise InputError("name: Should end in .csv, .tsv, .jsonl, .parquet or .xlsx, or their .gz.")
    return f"{suffix}.gz" if file_name.lower().endswith(".gz") else suffix


def _process_upload(
    served_model: ServedModel, role: Role, query: FileQuery, suffix: str, content: bytes
) -> Chunked[tuple[IO[bytes], str]]:
    """Predict each row of the file `content`. Return the output file, and its summary as JSON."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory_name:
        directory = Path(directory_name)
        input_path = directory / f"input{suffix}"
        output_path = directory / f"scored.{query.output}"
        input_path.write_bytes(content)

        def check_output_size(_: int) -> None:
            # Recursive, as the output is in a subdirectory until it is complete.
            written_bytes = sum(file.stat().st_size for file in directory.rglob(output_path.name))
            if written_bytes > MAX_OUTPUT_FILE_BYTES:
                raise TooLargeError(
                    f"The reply is over {MAX_OUTPUT_FILE_BYTES >> 20} MiB. {TOO_LARGE_HINT}"
                )

        try:
            job = _create_upload_job(served_model.predictor, role, query, input_path)
            summary = yield from write_job_output(job, output_path, check_output_size)
        except InputError as error:
            raise InputError(error.format_message(_format_query_parameter)) from None
        response_file = tempfile.TemporaryFile()  # noqa: SIM115 - the response closes it
        with output_path.open("rb") as output_file:
            shutil.copyfileobj(output_file, response_file)
    return response_file, _format_summary_header(served_model, role, summary)


def _format_summary_header(served_model: ServedModel, role: Role, summary: BulkSummary) -> str:
    """Return `summary` as JSON, with its lists shortened to fit in `MAX_SUMMARY_BYTES`."""
    for entry_count in range(MAX_REPORTED_FEATURES, -1, -1):
        header = json.dumps(_build_summary_fields(served_model, role, summary, entry_count))
        if len(header) <= MAX_SUMMARY_BYTES:
            break
    return header


def _build_summary_fields(
    served_model: ServedModel, role: Role, summary: BulkSummary, max_entries: int
) -> dict[str, Any]:
    """Return the fields of `summary` that `role` may read, with `max_entries` in each list."""

    def truncate_counts(counts: dict[str, int]) -> dict[str, int]:
        entries = islice(counts.items(), max_entries)
        return {name[:MAX_REPORTED_NAME_LENGTH]: count for name, count in entries}

    missing_features = summary.missing_features[:max_entries]
    # Any caller can search the ids of nodes, but no route lists those of hyperedges.
    frequent_unknown_ids = [
        entry | {"nearest": None}
        if entry["column"] == "hyperedges" and role < Role.ADMIN
        else entry
        for entry in summary.frequent_unknown_ids[:max_entries]
    ]
    return {
        "model": served_model.version.model,
        "version": served_model.version.version,
        "rows": summary.rows,
        "unanswered": summary.unanswered,
        "missing_features": [name[:MAX_REPORTED_NAME_LENGTH] for name in missing_features],
        "unseen_categories": truncate_counts(summary.unseen_categories),
        "missing_values": truncate_counts(summary.missing_values),
        "out_of_range": truncate_counts(summary.out_of_range),
        "unknown_ids": summary.unknown_ids,
        "frequent_unknown_ids": frequent_unknown_ids,
    }


def _create_upload_job(
    predictor: Predictor, role: Role, query: FileQuery, input_path: Path
) -> BatchJob:
    """Return the job that classifies or scores `input_path`, redacted unless `role` is admin."""
    source = _create_source(query, input_path)
    if isinstance(predictor, NodePredictor):
        operation = OPERATIONS["classify_nodes"]
        options = {}
        value_bytes = FLOAT64_BYTES if query.output == "parquet" else PROBABILITY_BYTES
        row_bytes = predictor.task.output_width * value_bytes
        source = replace(source, probability_bytes_per_row=row_bytes)
    else:
        operation = OPERATIONS["score_pairs"]
        options = {"prior": query.prior}
    job = create_job(operation, predictor, source, options)
    if role < Role.ADMIN:
        job = redact_job(operation, job)
    # Bound the cells that are predicted at once: a classifier adds a column for each class.
    max_rows = get_max_batch_rows(len(job.output_columns))
    return replace(job, max_chunk_rows=min(job.max_chunk_rows, max_rows))


def _create_source(query: FileQuery, path: Path) -> UploadSource:
    return UploadSource(
        f"{path}#{query.sheet}" if query.sheet and ".xlsx" in path.suffixes else path,
        query.encoding,
        columns=dict(text.split("=", 1) for text in query.column),
        separator=query.separator,
        decimal=query.decimal,
        date_order=query.date_order,
        name=query.name,
    )


def _format_query_parameter(option: Option) -> str:
    """Return `option` as it is written in the URL's query string."""
    if option.name == "columns" and isinstance(option.value, dict):
        return "&".join(f"column={role}={name}" for role, name in option.value.items())
    return option.name if option.value is None else f"{option.name}={option.value}"
