import numpy as np

from incluster import Engine, reference


def test_reference_functions_accept_lists_and_match_views():
    points = np.random.default_rng(0).integers(0, 5, (25, 2)).tolist()
    engine = Engine(2.5)
    engine.insert_many(points)
    heads = engine.farthest_first()
    assert reference.farthest_first(points) == (heads.order(), heads.radii().tolist())
    assert reference.farthest_first([]) == ([], [])
    np.testing.assert_array_equal(reference.linkage(points, "complete"), engine.linkage("complete").matrix())
    np.testing.assert_array_equal(reference.diana(points), engine.diana().matrix())
    for dim, diagram in enumerate(reference.persistence(points, 2.5)):
        assert sorted(diagram.tolist()) == sorted(engine.persistence().diagram(dim).tolist())
