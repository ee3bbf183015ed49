import pickle

import networkx as nx
import pytest

from incluster import Engine

VIEWS = {
    "graph": lambda graph: graph,
    "subgraph": lambda graph: graph.subgraph([0, 1, 2]),
    "nested_subgraph": lambda graph: graph.subgraph([0, 1, 2]).subgraph([0, 1]),
    "edge_subgraph": lambda graph: graph.edge_subgraph([(0, 1)]),
    "subgraph_view": nx.subgraph_view,
    "restricted_view": lambda graph: nx.restricted_view(graph, [2], []),
    "copy": lambda graph: graph.copy(as_view=True),
    "undirected": nx.to_undirected,
    "directed": nx.to_directed,
    "reversed": lambda graph: nx.to_directed(graph).reverse(copy=False).subgraph([0, 1]),
}


@pytest.fixture
def engine():
    with Engine(eps=1.5) as engine:
        engine.insert_many(range(3))
        yield engine


@pytest.mark.parametrize("create_view", VIEWS.values(), ids=VIEWS)
def test_view_is_live_and_has_no_conversion_cache(engine, create_view):
    view = create_view(engine.graph)
    node_count = len(view)
    assert view.__networkx_cache__ is None
    assert view.has_edge(0, 1)
    engine.remove(1)
    assert (len(view), view.number_of_edges()) == (node_count - 1, 0)


@pytest.mark.parametrize("create_view", VIEWS.values(), ids=VIEWS)
def test_copy_is_a_plain_networkx_graph(engine, create_view):
    view = create_view(engine.graph)
    for graph in view.copy(), view.to_directed(), view.to_undirected():
        assert type(graph) in (nx.Graph, nx.DiGraph)
        assert graph.__networkx_cache__ == {}
        assert graph.has_edge(0, 1)


def test_algorithm_result_is_pickled_as_a_plain_networkx_graph(engine):
    tree = nx.minimum_spanning_tree(engine.graph)
    assert len(tree.edges) == 2
    restored = pickle.loads(pickle.dumps(tree))
    assert type(restored) is nx.Graph
    assert nx.utils.graphs_equal(restored, tree)
