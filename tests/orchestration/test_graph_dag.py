import pytest

from tillwise.knowledge.query import Graph

pytestmark = [pytest.mark.servers, pytest.mark.xdist_group("servers")]


def test_the_dag_builds_a_users_graph_with_the_form_s_settings(stack, tmp_path):
    (tmp_path / "stores.csv").write_text("shop,latitude,longitude\n007,50,8\n7,50.04,8\n")
    conf = {
        "input_stores": str(tmp_path / "stores.csv"),
        "columns": ["stores.store_id=shop"],
        "radius_km": 5,
        "as_of": "2025-01-01",
        "out": str(tmp_path / "graph"),
    }
    stack.finish(stack.airflow.trigger("merchant_graph_build", conf))
    graph = Graph.open(tmp_path / "graph")
    assert graph.neighbours(graph.find("007"), "near")["id"].tolist() == ["7"]
