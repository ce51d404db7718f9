import math

from hyperset_core.store.hypergraphs import delete_stored_hypergraph
from tests.core.monitoring.test_monitor_report import make_pairs
from tests.monitored_store import MonitoredStore
from tests.support import build_patched_command, scrape_metrics, start_server, wait_until

# The import is deferred, because the server must set PROMETHEUS_MULTIPROC_DIR before it.
SHORTEN_POLLING = """
from hyperset_service import server
create_original_app = server.create_worker_app
def create_patched_app():
    from hyperset_service import monitoring
    monitoring.POLL_SECONDS, monitoring.IDLE_RATIO = 0.05, 0
    return create_original_app()
server.create_worker_app = create_patched_app
"""


def test_route_and_gauges_follow_the_revision(local, dishes, trained):
    store = MonitoredStore(local, dishes, trained()[0])
    with start_server(local, command=build_patched_command(SHORTEN_POLLING)) as client:

        def get_gauge(name, **labels):
            return scrape_metrics(client)(f"hyperset_monitor_{name}", model="m", **labels)

        assert client.get("/models/m/monitor").json()["new_records"] == 0
        assert client.get("/models/other/monitor").status_code == 404
        pairs = make_pairs(0, is_shuffled=True)
        store.append_records(pairs=pairs)
        response = client.get("/models/m/monitor")
        report = response.json()
        assert (report["new_records"], report["is_degraded"]) == (len(pairs), True)
        assert pairs[0]["id"] not in response.text
        assert pairs[0]["left"][0] not in response.text
        wait_until(lambda: get_gauge("degraded") == 1)
        assert get_gauge("new_records") == len(pairs)
        assert get_gauge("metric", period="current") == report["metrics"][0]["current"]["value"]

        delete_stored_hypergraph(store.database, "g")
        assert client.get("/models/m/monitor").status_code == 404
        wait_until(lambda: math.isnan(get_gauge("degraded")))
