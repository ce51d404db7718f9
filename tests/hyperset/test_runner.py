"""One definition makes an operation available over HTTP, in Python, and for frames and files."""

import subprocess
import sys
from pathlib import Path
from typing import NotRequired, TypedDict

import pandas as pd
import pytest

import hyperset
from hyperset_core.data.ids import RawSet
from hyperset_core.inference.requests import ModelChoice
from hyperset_core.operations import OPERATIONS, AdminAccess, Operation, SetColumns, TableMapping
from hyperset_core.store.database import open_database
from hyperset_core.store.models import publish_bundle
from tests.support import build_patched_command, start_server


class CountRequest(ModelChoice):
    left: RawSet
    scale: NotRequired[int]


class CountResponse(TypedDict):
    member_count: int


def count_members(_, request):
    return {"member_count": len(request["left"]) * request.get("scale", 1)}


COUNT_MEMBERS = Operation(
    path="/count/members",
    model_type="catsetmat",
    request_type=CountRequest,
    response_type=CountResponse,
    run=count_members,
    description="The number of members of `left`, times `scale`.",
    admin_access=AdminAccess(),
    table_mapping=TableMapping(
        input_columns=SetColumns(("left",)), output_columns={"member_count": int}
    ),
)


@pytest.fixture
def matcher(run, local, trained, monkeypatch):
    monkeypatch.setitem(OPERATIONS, "count_members", COUNT_MEMBERS)
    publish_bundle(open_database(local), "dishes", trained()[0])
    return hyperset.SetMatcher()


def test_a_new_operation_is_served_over_http(matcher, local):
    command = build_patched_command(
        f"import runpy, sys; sys.path.insert(0, {str(Path(__file__).parents[2])!r})",
        "from hyperset_core.operations import OPERATIONS",
        f"OPERATIONS['count_members'] = runpy.run_path({__file__!r})['COUNT_MEMBERS']",
    )
    with start_server(local, command=command) as client:
        response = client.post("/count/members", json={"left": ["a", "b"]})
        assert response.json() == {"model": "dishes", "version": 1, "member_count": 2}
        assert client.post("/count/members", json={"left": "a"}).status_code == 422
        assert "/count/members" in client.get("/openapi.json").json()["paths"]


def test_a_new_operation_runs_on_a_request_a_frame_and_a_file(matcher):
    assert matcher.run_operation("count_members", left=["a", "b"]) == {"member_count": 2}

    frame = pd.DataFrame({"cast": ["a|b", "c"]}, index=[7, 3])
    output_frame = matcher.run_frame("count_members", frame, scale=10, columns={"left": "cast"})
    assert output_frame["member_count"].to_dict() == {7: 20, 3: 10}

    Path("in.csv").write_text("note,left\nx,a|b|c\n")
    assert matcher.run_file("count_members", "in.csv", "out.csv").rows == 1
    assert Path("out.csv").read_text().splitlines() == ["note,left,member_count", "x,a|b|c,3"]


def test_run_frame_equals_the_dedicated_method(matcher):
    frame = pd.DataFrame({"left": ["tomato|pasta", "tofu"]})
    options = {"k": 2, "candidates": [["basil"], ["miso"], ["ghee"]]}
    assert matcher.run_frame("rank_sets", frame, **options).equals(matcher.rank(frame, **options))


@pytest.mark.parametrize(
    ("operation_name", "options", "message"),
    [
        ("rank", {}, "no operation 'rank'. Use one of score_pairs, rank_sets"),
        ("classify_nodes", {}, "A SetMatcher has no operation 'classify_nodes'"),
        ("audit", {}, "does not run row by row"),
        ("count_members", {"scales": 2}, "Did you mean scale"),
        ("count_members", {"scale": "many"}, "scale: Input should be a valid integer"),
    ],
)
def test_run_frame_rejects_an_invalid_name_or_option(matcher, operation_name, options, message):
    with pytest.raises(hyperset.InputError, match=message):
        matcher.run_frame(operation_name, pd.DataFrame({"left": ["a"]}), **options)


@pytest.mark.parametrize(
    ("module_name", "deferred_module_name"),
    [("hyperset.api", "pyarrow"), ("hyperset.cli.main", "numpy")],
)
def test_start_up_defers_slow_imports(module_name, deferred_module_name):
    script = f"import sys, {module_name}; assert {deferred_module_name!r} not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("fields", [{"model": "other"}, {"version": 9}])
def test_run_operation_rejects_a_model_choice(matcher, fields):
    with pytest.raises(hyperset.InputError, match="Leave out `model` and `version`"):
        matcher.run_operation("count_members", left=["a"], **fields)
