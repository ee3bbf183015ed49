import json

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from incluster import Engine

HIERARCHIES = {
    "single": lambda engine: engine.linkage(),
    "ward": lambda engine: engine.linkage("ward"),
    "centroid": lambda engine: engine.linkage("centroid"),
    "dasgupta": lambda engine: engine.dasgupta(),
    "diana": lambda engine: engine.diana(),
}


def create_engine(points, keys=None, **options):
    engine = Engine(**options)
    engine.insert_many(points, keys)
    return engine


def parse_newick(text):
    return pytest.importorskip("dendropy").Tree.get(data=text, schema="newick", rooting="force-rooted")


def list_leaf_labels(node):
    return [leaf.taxon.label for leaf in node.leaf_nodes()]


@pytest.mark.parametrize("name", HIERARCHIES)
def test_path_from_leaf_to_merge_has_cophenetic_length(name):
    points = np.random.default_rng(0).random((30, 4))
    engine = create_engine(points)
    view = HIERARCHIES[name](engine)
    view.to_newick()
    engine.insert_many(points[[5, 5, 9]])
    engine.remove_many([0, 7])
    tree = parse_newick(view.to_newick())
    assert sorted(map(int, list_leaf_labels(tree))) == engine.keys()
    tree.calc_node_root_distances(return_leaf_distances_only=False)
    for node in tree.internal_nodes():
        left_key, right_key = (int(list_leaf_labels(child)[0]) for child in node.child_nodes())
        lengths = [leaf.root_distance - node.root_distance for leaf in node.leaf_nodes()]
        np.testing.assert_allclose(lengths, view.cophenetic(left_key, right_key), atol=1e-12)


@pytest.mark.parametrize(
    ("points", "expected"),
    [([], ";"), ([3], "0;"), ([3, 3], "(0:0.0,1:0.0);"), ([0, 1, 4], "(2:3.0,(0:1.0,1:1.0):2.0);")],
)
def test_small_trees(points, expected):
    assert create_engine(points).linkage().to_newick() == expected


def test_inversion_has_negative_length():
    view = create_engine([[0, 0], [2, 0], [1, 1.75]]).linkage("centroid")
    assert view.to_newick() == "(2:1.75,(0:2.0,1:2.0):-0.25);"


def test_infinite_height_is_a_number_that_overflows():
    distances = cdist(*[[[0], [1], [10], [20]]] * 2)
    distances[distances > 1] = np.inf
    text = create_engine(range(4), metric="precomputed", metric_params={"distances": distances}).linkage().to_newick()
    assert text.count("1e999") == 3
    assert sorted(edge.length for edge in parse_newick(text).edges()[1:]) == [0, 1, 1, np.inf, np.inf, np.inf]


def test_keys_with_punctuation_are_read_back():
    keys = ["a_b", "a b", "it's", "'", "(x)", "[x]", "a:1", "a,b", "a;", " a ", "a\tb", "é", "{=}", '"', "inf", -3]
    view = create_engine(range(len(keys)), keys).linkage()
    assert sorted(list_leaf_labels(parse_newick(view.to_newick()))) == sorted(map(str, keys))


def test_ambiguous_and_unprintable_keys_are_json():
    keys = [1, "1", '"1"', "a\nb", "\ud800"]
    text = create_engine(range(len(keys)), keys).linkage().to_newick()
    assert set(map(json.loads, list_leaf_labels(parse_newick(text)))) == set(keys)
    assert text.isprintable()


def test_tree_deeper_than_recursion_limit():
    text = create_engine(np.arange(5000.0) ** 2).linkage().to_newick()
    assert text.startswith("(4999:9997.0,(4998:9995.0,(4997:9993.0,")
    assert text.endswith("(0:1.0,1:1.0)" + ":2.0)" * 4998 + ";")
