"""The operations that inspect the training data of either type of model."""

from hyperset_core.inference.audit import Audit, audit_training_data
from hyperset_core.inference.requests import AuditRequest, SearchRequest
from hyperset_core.inference.search import Search, search_node_ids
from hyperset_core.operations.access import MAX_USER_RESULTS, AdminAccess
from hyperset_core.operations.definition import Operation

OPERATIONS: dict[str, Operation] = {
    "audit": Operation(
        path="/audit",
        model_type=None,
        request_type=AuditRequest,
        response_type=Audit,
        run=audit_training_data,
        description="The `k` training pairs or labelled nodes that are least believable, each "
        "scored by a model that did not learn from it.",
        admin_access=AdminAccess(is_admin_only=True),
    ),
    "search_nodes": Operation(
        path="/search/nodes",
        model_type=None,
        request_type=SearchRequest,
        response_type=Search,
        run=search_node_ids,
        description="The model's nodes whose ids hold the text, or else those that are spelled "
        "most like it.",
        admin_access=AdminAccess(max_user_k=MAX_USER_RESULTS),
    ),
}
