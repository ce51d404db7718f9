"""Every operation of a model, defined once for HTTP, Python, the command, frames and files.

To add an operation, add one `Operation` to the `OPERATIONS` of a module in this package.
"""

from hyperset_core.operations import inspection, nodes, pair_analysis, ranking, scoring, suggestions
from hyperset_core.operations.access import AdminAccess, AdminField
from hyperset_core.operations.definition import Operation, predict_batch
from hyperset_core.operations.tables import (
    NodeColumns,
    QueryColumns,
    SetColumns,
    TableContext,
    TableMapping,
)

__all__ = [
    "OPERATIONS",
    "AdminAccess",
    "AdminField",
    "NodeColumns",
    "Operation",
    "QueryColumns",
    "SetColumns",
    "TableContext",
    "TableMapping",
    "predict_batch",
]

# By name, in the order of the OpenAPI document.
OPERATIONS: dict[str, Operation] = {
    **scoring.OPERATIONS,
    **ranking.OPERATIONS,
    **suggestions.OPERATIONS,
    **pair_analysis.OPERATIONS,
    **nodes.OPERATIONS,
    **inspection.OPERATIONS,
}
