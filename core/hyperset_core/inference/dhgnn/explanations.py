"""The operation that explains a node's prediction, for any bundle format."""

from hyperset_core.data.ids import format_scalar
from hyperset_core.errors import InputError
from hyperset_core.inference.chunks import Chunked
from hyperset_core.inference.dhgnn.interface import NodeExplanation, NodePredictor
from hyperset_core.inference.requests import ExplainNodeRequest


def explain_node(predictor: NodePredictor, request: ExplainNodeRequest) -> Chunked[NodeExplanation]:
    """Return the prediction for the node in `request`, with attributions unless it is null."""
    try:
        item = predictor.encode_query(request["node"])
    except InputError as error:
        raise InputError(t"node.{error}") from None
    if isinstance(item, str):
        stored_nodes = predictor.fetch_stored_nodes([item])
        if stored_nodes:
            item = predictor.encode_stored_node(item, stored_nodes[item])
    [prediction] = yield from predictor.predict_in_chunks([item])
    if not predictor.task.has_prediction(prediction) or isinstance(item, str):
        return {
            **prediction,
            "explained_label": None,
            "features": [],
            "neighbors": [],
            "similar": [],
            "hyperedges": [],
        }
    label = format_scalar(request.get("label")) or None
    attributions = yield from predictor.compute_attributions(item, label)
    return {**prediction, **attributions}
