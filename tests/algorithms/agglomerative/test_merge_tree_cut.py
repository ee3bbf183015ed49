"""Tracked cuts of incremental linkage, compared with the view's own labels and with SciPy."""

import numpy as np
import pytest
from scipy.cluster import hierarchy

from incluster import Engine
from incluster.algorithms.agglomerative.online.merge_tree_cut import MergeTreeCut
from incluster.algorithms.dendrogram import relabel_by_first_appearance
from incluster.testing import grid_points, state_machine

METHODS = ["complete", "average", "weighted", "ward.D", "ward", "centroid", "median"]


def create_test_case(method):
    views = [
        lambda engine: engine.linkage(method).track_clusters(3),
        lambda engine: engine.linkage(method).track_clusters(height=1.5),
    ]
    return state_machine(grid_points(), views=views, eps=None).TestCase


TestComplete, TestAverage, TestWeighted, TestWardD, TestWard, TestCentroid, TestMedian = map(create_test_case, METHODS)


@pytest.fixture
def relabeled_cuts(monkeypatch):
    """The cut of each call that relabels all sites."""
    cuts, compute_labels = [], MergeTreeCut.compute_labels
    monkeypatch.setattr(
        MergeTreeCut, "compute_labels", lambda cut, sites: cuts.append(cut) or compute_labels(cut, sites)
    )
    return cuts


def assert_same_partition(labels, expected):
    assert relabel_by_first_appearance(labels).tolist() == relabel_by_first_appearance(expected).tolist()


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("has_ties", [False, True])
def test_cuts_of_one_tree_follow_a_sliding_window(method, has_ties, relabeled_cuts):
    rng, engine = np.random.default_rng(3), Engine(window=300)
    points = rng.integers(20, size=(540, 2)) if has_ties else 20 * rng.random((540, 2))
    engine.insert_many(points[:300])
    tree = engine.linkage(method)
    cuts = [{"k": 1}, {"k": 2}, {"k": 25}, {"k": 150}, {"height": 0}, {"height": 1}, {"height": 4}]
    clusterings = [tree.track_clusters(**cut) for cut in cuts]
    for batch in np.split(points[300:], np.sort(rng.choice(np.arange(1, 240), 99, replace=False))):
        engine.insert_many(batch)
        for cut, clustering in zip(cuts, clusterings, strict=True):
            assert_same_partition(clustering.labels(), tree.labels(**cut))
    if not has_ties:
        z = hierarchy.linkage(engine.points(), method) if method != "ward.D" else tree.matrix()
        assert_same_partition(clusterings[-1].labels(), hierarchy.fcluster(z, 4, "distance"))
    assert len(relabeled_cuts) <= 5 * len(cuts)
    engine.verify()


@pytest.mark.parametrize("method", ["average", "centroid"])
def test_cut_follows_growth_and_shrinkage_past_k(method, relabeled_cuts):
    rng, engine = np.random.default_rng(4), Engine()
    tree = engine.linkage(method)
    clustering = tree.track_clusters(40)
    for point in rng.random((150, 3)):
        engine.insert(point)
        assert_same_partition(clustering.labels(), tree.labels(min(40, len(engine))))
    for key in rng.permutation(150).tolist()[1:]:
        engine.remove(key)
        assert_same_partition(clustering.labels(), tree.labels(min(40, len(engine))))
    assert tree.state.rebuild_count < len(relabeled_cuts) < 15  # A repair that reallocates the nodes also relabels.


def test_cut_is_correct_when_squared_heights_underflow():
    engine = Engine(window=30)
    tree = engine.linkage("ward")
    clustering = tree.track_clusters(4)
    for point in 1e-170 * np.random.default_rng(5).random((50, 2)):
        engine.insert(point)
        assert_same_partition(clustering.labels(), tree.labels(min(4, len(engine))))


@pytest.mark.parametrize("cut", [{"k": 4}, {"height": 20}])
def test_commit_moves_only_the_sites_that_change_cluster(cut):
    rng, engine = np.random.default_rng(6), Engine(window=3000)
    points = 100 * rng.integers(2, size=(3040, 2)) + rng.random((3040, 2))
    engine.insert_many(points[:3000])
    engine.insert(points[3000])
    clustering = engine.linkage("average").track_clusters(**cut)
    for point in points[3001:]:
        engine.insert(point)
        assert clustering.state.partition.moved_sites.size.item() == 2  # The inserted site and the expired one.
    assert clustering.count == 4


def test_split_moves_the_smaller_part():
    engine = Engine()
    engine.insert_many([*np.linspace(0, 1, 200), 10, 11, 1000])
    clustering = engine.linkage("ward").track_clusters(2)
    engine.remove(202)
    assert clustering.state.partition.moved_sites.size.item() == 3
    assert sorted(clustering.sizes().values()) == [2, 200]
