"""Removing an operation's admin-only response fields, from JSON responses and from files."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from hyperset_core.batch.job import BatchJob
from hyperset_core.inference.dhgnn.new_nodes import NewNode
from hyperset_core.operations import AdminField, Operation


def redact_response(operation: Operation, response: Any, item: object) -> None:
    """Replace the admin-only fields of one prediction or explanation, in place.

    `item` is the predictor's prepared item that `response` is about, if there is one.
    """
    for field in operation.admin_access.response_fields:
        if _is_restricted(field, item):
            for record in response[field.parent] if field.parent else (response,):
                if field.name in record:
                    record[field.name] = field.replacement


def redact_job(operation: Operation, job: BatchJob) -> BatchJob:
    """Return `job` without the admin-only columns, or with their cells empty for stored nodes.

    Each response is also redacted in place, so that the job's summary counts no withheld value.
    """
    fields = {field.name: field for field in operation.admin_access.response_fields}
    columns: Mapping[str, type] = {
        name: column_type
        for name, column_type in job.output_columns.items()
        if name not in fields or fields[name].is_for_stored_nodes_only
    }

    def to_redacted_rows(item: object, response: Any) -> list[list[Any]]:
        rows = job.to_rows(item, response)
        redact_response(operation, response, item)
        return [
            [
                [] if name in fields and _is_restricted(fields[name], item) else value
                for name, value in zip(job.output_columns, row, strict=True)
                if name in columns
            ]
            for row in rows
        ]

    return replace(job, output_columns=columns, to_rows=to_redacted_rows)


def _is_restricted(field: AdminField, item: object) -> bool:
    """Return whether `field` is withheld from the response about the prepared `item`."""
    return not (field.is_for_stored_nodes_only and isinstance(item, NewNode))
