import numpy as np
import pytest
import torch
from scipy import sparse

from hyperset.cli.compare import build_results_table
from hyperset_core.data.hypergraph import Pairs
from hyperset_core.data.ragged import Ragged
from hyperset_core.errors import InputError
from hyperset_core.evaluation.negatives import NegativeSampler
from hyperset_core.evaluation.repeats import hash_pairs
from hyperset_core.inference.catsetmat.batch import PairBatch
from hyperset_core.options import Negatives
from hyperset_core.store.appender import save_hypergraph
from hyperset_core.store.database import open_database
from hyperset_training.baselines import compare_nodes, compare_pairs
from hyperset_training.baselines.node_models import build_hgnn_incidence, run_hypergraph_propagation
from hyperset_training.baselines.pair_scores import NodePairScorer
from hyperset_training.baselines.results import ComparisonResult
from hyperset_training.baselines.ridge import RidgeSuggester
from hyperset_training.baselines.set_networks import HyperSagnn, apply_sort_pooling
from hyperset_training.catsetmat.calibration import compute_calibrated_auc
from hyperset_training.catsetmat.graphs import parse_pair_inputs
from hyperset_training.dhgnn.splits import split_labels
from hyperset_training.dhgnn.training_graph import TrainingGraph
from tests.synthetic_graphs import make_node_graph
from tests.training.catsetmat.test_splits import make_random_pair_graph


def make_pairs(*rows):
    return Pairs(*map(Ragged.from_rows, zip(*rows, strict=True)))


def test_common_neighbor_scores_match_manual_counts(cpu_run):
    """The co-occurrences, from left to right, are 0: {0}, 1: {0, 1}, 2: {0, 1, 2} and 3: {3}."""
    scorer = NodePairScorer(
        make_pairs(([0, 1, 2], [0]), ([1, 2], [1]), ([2], [2]), ([3], [3])), cpu_run
    )
    queries = make_pairs(([0], [1, 2, 3]), ([9], [1]))
    scores_by_pooling = {
        pooling: scorer.score_common_neighbors(False, pooling, queries)
        for pooling in ("min", "max", "mean")
    }
    assert [scores[0] for scores in scores_by_pooling.values()] == [0, 2, 1]
    assert np.isnan(scores_by_pooling["max"][1])
    assert scorer.score_common_neighbors(True, "max", queries)[0] == pytest.approx(
        1 / np.log(3) + 1 / np.log(4)
    )


def test_node2vec_scores_pool_member_cosine_similarities(cpu_run):
    scorer = NodePairScorer(make_pairs(([0, 1], [0]), ([0], [0])), cpu_run)
    scorer._embeddings = np.array([[1, 0], [0, 1], [0.6, 0.8]], np.float32)
    queries = make_pairs(([0, 1], [0]))
    scores = [
        scorer.score_node2vec(include_same_side, pooling, queries)[0]
        for include_same_side in (False, True)
        for pooling in ("mean", "min")
    ]
    assert scores == pytest.approx([0.7, 0.6, 1.4 / 3, 0])


def test_ridge_suggests_partners_of_similar_sets_and_excludes_query_members():
    training = make_pairs(([0, 1], [0, 1]), ([0], [0]), ([2, 3], [2, 3]), ([3], [3]))
    ridge = RidgeSuggester(training, training, [sparse.eye_array(4, format="csr")] * 2)
    assert ridge.suggest_nodes(make_pairs(([0], []), ([3], [])), 1, 1).tolist() == [[0], [3]]
    assert ridge.suggest_nodes(make_pairs(([0], [0])), 1, 1).tolist() == [[1]]


def test_fspool_weights_sorted_features_by_rank():
    members = torch.tensor([[[1.0], [5], [3], [99]]])
    knots = torch.tensor([[1.0], [0]])
    assert apply_sort_pooling(members, torch.arange(4)[None] < 3, knots).item() == 5 + 3 / 2


def test_hyper_sagnn_ignores_order_and_padding(cpu_run):
    network = HyperSagnn([torch.randn(5, 4), torch.randn(5, 4)], 2, 0).eval()

    def compute_first_logit(*left_sets):
        batch = PairBatch.from_sides(*make_pairs(*((left, [2]) for left in left_sets)).sides)
        tensors = cpu_run.to_tensors(batch.build_inputs(5, (1, 1)))
        return network(parse_pair_inputs(network, tensors))[0]

    torch.testing.assert_close(compute_first_logit([1, 3]), compute_first_logit([3, 1], [0, 2, 4]))
    assert compute_first_logit([1, 3]) != compute_first_logit([1, 4])


def test_hypergraph_propagation_matches_closed_form(cpu_run):
    graph = make_node_graph(60)
    data = TrainingGraph(graph, 0)
    split = split_labels(graph.nodes)
    incidence = build_hgnn_incidence(data).toarray().T
    theta = (
        (incidence / incidence.sum(0))
        @ incidence.T
        / np.sqrt(np.outer(incidence.sum(1), incidence.sum(1)))
    )
    labels = np.zeros((60, 3))
    labels[split.train.nodes, split.train.targets] = 1
    expected = np.linalg.solve(np.eye(60) - 0.8 * theta, labels)
    assert run_hypergraph_propagation(data, split, cpu_run, 0.8) == pytest.approx(
        expected, abs=1e-4
    )


def test_unscored_pairs_rank_between_positives_and_negatives():
    labels = np.array([True, True, False, False])
    assert compute_calibrated_auc(np.array([2, np.nan, np.nan, -1]), labels) == 3.5 / 4


@pytest.mark.parametrize("protocol", [Negatives.SIZED_RANDOM, Negatives.NEW_SETS])
def test_synthetic_negatives_match_positive_sizes_and_exclude_positives(dishes, protocol):
    # Where pairs repeat, a mismatch may equal a positive.
    dishes = dishes.take(np.sort(np.unique(hash_pairs(dishes.pairs), return_index=True)[1]))
    examples = NegativeSampler(dishes.pairs, np.random.default_rng(0), protocol).sample_examples(
        np.arange(200)
    )
    negatives = examples.pairs.take(np.flatnonzero(~examples.labels))
    assert len(negatives) > 990
    positive_pairs = list(zip(*dishes.pairs.sides, strict=True))
    assert not any(pair in positive_pairs for pair in zip(*negatives.sides, strict=True))
    for negative_sets, positive_sets in zip(negatives.sides, dishes.pairs.sides, strict=True):
        assert all(members == sorted(set(members)) for members in negative_sets)
        assert negative_sets.sizes.mean() == pytest.approx(
            positive_sets.sizes[:200].mean(), rel=0.05
        )


def test_negative_protocols_give_documented_aucs(dishes, cpu_run):
    models = ["paper-x", "hyper-sagnn", "fspool", "node2vec-cross-mean", "know-nothing"]
    results = compare_pairs.compare_models(
        dishes, models, list(Negatives)[:3], [0], cpu_run, epochs=4
    )
    aucs = {key: result.figures[0] for key, result in results.items()}
    assert aucs["know-nothing", "matched"] == pytest.approx(0.5, abs=0.05)
    assert aucs["know-nothing", "per-fixed"] > 0.6  # recurring sets weaken this baseline
    assert min(aucs[model, "sized-random"] for model in models[:4]) > 0.8
    assert min(aucs[model, "matched"] for model in models[:4]) > 0.75
    assert [point.step for point in results["fspool", "matched"].curves[0]] == [1, 2, 3, 4]


def test_set_novelty_has_high_per_fixed_auc_when_sets_rarely_recur(cpu_run):
    protocols = [Negatives.MATCHED, Negatives.PER_FIXED]
    results = compare_pairs.compare_models(
        make_random_pair_graph(2_000, 200), ["know-nothing"], protocols, [0], cpu_run
    )
    assert results["know-nothing", "matched"].figures[0] == pytest.approx(0.5, abs=0.05)
    assert results["know-nothing", "per-fixed"].figures[0] > 0.75


def test_metric_is_independent_of_preceding_models(dishes, cpu_run):
    isolated_result, sequential_result = (
        compare_pairs.compare_models(dishes, models, [Negatives.MATCHED], [0], cpu_run, epochs=1)[
            "fspool", "matched"
        ]
        for models in (["fspool"], ["hyper-sagnn", "fspool"])
    )
    assert isolated_result.figures == sequential_result.figures


def test_hgnn_incidence_omits_nodes_missing_a_modality():
    graph = make_node_graph(60, edges=False, hyperedges=False)
    assert build_hgnn_incidence(TrainingGraph(graph, 0)).shape == (60 + 48, 60)


def test_every_node_baseline_learns_synthetic_classes(cpu_run):
    models = [
        *compare_nodes.PUBLISHED_BASELINES,
        "logistic-regression",
        "label-propagation",
        "boosted-trees",
        "paper-mean",
        "paper-static",
        "paper-k4",
    ]
    results = compare_nodes.NodeComparison(make_node_graph(120), [0.3]).compare_models(
        models, [0], cpu_run
    )
    assert [name for (name, _), result in results.items() if result.figures[0] < 0.85] == []
    assert len(results) == len(models)


def test_compare_command_supports_pair_and_node_graphs(run, local, dishes):
    database = open_database(local)
    save_hypergraph(database, "dishes", dishes)
    save_hypergraph(database, "trees", make_node_graph(edges=False))
    [result] = run("compare dishes --models Co-occurrence --seeds 2")["results"]
    assert len(set(result["figures"])) == 2
    assert min(result["figures"]) > 0.85
    results = run("compare trees --models label-propagation --labelled .1 --labelled .5")["results"]
    assert [result["condition"] for result in results] == ["10% labelled", "50% labelled"]
    for arguments, message in {
        "dishes --models gcn": "not one of: default",
        "dishes --labelled 0.5": "is for nodes",
        "trees --models gcn": "needs edges",
        "trees --labelled 1": "too few to test on",
    }.items():
        with pytest.raises(InputError, match=message):
            run(f"compare {arguments}")


def test_results_table_has_means_deviations_and_durations():
    results = [
        ComparisonResult("a", "x", [0.5, 0.7], [1, 2]),
        ComparisonResult("b", "y", [0.25], [4]),
    ]
    assert build_results_table(results) == [
        ["model", "x", "y", "seconds"],
        ["a", "60.0 ± 14.1", "", "1.5"],
        ["b", "", "25.0", "4.0"],
    ]
