import math
import pickle
from collections import Counter
from itertools import combinations

import numpy as np
import pytest

from incluster import Engine, InputError, LimitError, StateError, VerificationError, reference
from incluster.reference.homology import build_filtration, persistence
from incluster.views.bars import Bar

SQUARE = [[0, 0], [1, 0], [1, 1], [0, 1]]
inf = math.inf


def create_engine_and_view(points, eps=inf, max_dim=1, complex="rips", keys=None, **options):
    engine = Engine(eps, **options)
    engine.insert_many(points, keys)
    return engine, engine.persistence(max_dim, complex)


def test_bar_alive_at_eps_is_truncated():
    _, view = create_engine_and_view(SQUARE, 1.2, keys=list("abcd"))
    (bar,) = view.bars(1)
    assert (bar.dim, bar.birth, bar.death, bar.length, bar.death_simplex, bar.truncated) == (1, 1, inf, inf, None, True)
    assert sorted(map("".join, map(sorted, view.cycle(bar)))) == ["ab", "ad", "bc", "cd"]
    assert [view.betti(scale) for scale in (0.5, 1, 1.2)] == [[4, 0], [1, 1], [1, 1]]


@pytest.mark.parametrize(("eps", "max_dim"), [(inf, 1), (2.5, 2), (2.5, 0)])
def test_betti_curves_count_live_bars_at_each_scale(eps, max_dim):
    rng = np.random.default_rng(0)
    _, view = create_engine_and_view(rng.integers(9, size=(30, 2)), eps, max_dim)
    scales = rng.permutation([0, 0.5, 1, 1, 2**0.5, 2, 5**0.5, eps])
    diagrams = [view.diagram(dim) for dim in range(max_dim + 1)]
    expected = [
        [sum(birth <= scale and (scale < death or death == inf) for birth, death in bars) for bars in diagrams]
        for scale in scales
    ]
    assert view.betti(scales).tolist() == view.betti(list(scales)).tolist() == [*map(view.betti, scales)] == expected
    assert view.betti(scales.reshape(2, 4)).shape == (2, 4, max_dim + 1)
    assert view.betti([]).shape == (0, max_dim + 1)


def test_removal_that_disconnects_lune_creates_bar():
    engine, view = create_engine_and_view([*SQUARE, [0.5, 0.5]], 1.5)
    assert view.diagram(1).shape == (0, 2)
    engine.remove(4)
    assert view.diagram(1).tolist() == [[1, math.sqrt(2)]]
    assert view._get_complex().repair_count == 1


def test_cech_values_are_ball_diameters():
    triangle = [[0, 0], [6, 0], [3, 4]]
    assert create_engine_and_view(triangle, complex="cech")[1].diagram(1) == pytest.approx(
        np.array([[6, 6.25]]), rel=1e-12
    )
    assert persistence(triangle, complex="cech")[1] == pytest.approx(np.array([[6, 6.25]]), rel=1e-12)
    assert create_engine_and_view(triangle, 6.1, complex="cech")[1].diagram(1).tolist() == [[6, inf]]
    assert create_engine_and_view([[0, 0], [3, 0], [0, 4]], complex="cech")[1].simplices()[-1] == ((0, 1, 2), 5)


@pytest.mark.parametrize("dim", range(1, 6))
def test_cross_polytope_has_homology_of_sphere(dim):
    _, view = create_engine_and_view(np.vstack([np.eye(dim + 1), -np.eye(dim + 1)]), max_dim=dim)
    assert view.betti(1.5) == [1] + [0] * (dim - 1) + [1]
    assert view.diagram(dim).tolist() == [[math.sqrt(2), 2]]


@pytest.mark.parametrize(
    ("points", "eps", "deaths"),
    [([0, 16777217], inf, [inf, 16777217]), ([0, 0, 5], inf, [inf, 5]), ([0, 1], 1, [inf, inf]), ([3], inf, [inf])],
)
def test_h0_deaths_and_truncation(points, eps, deaths):
    _, view = create_engine_and_view(points, eps, max_dim=0)
    assert view.diagram(0).tolist() == [[0, death] for death in deaths]
    assert [(bar.death, bar.truncated) for bar in view.bars(0)] == [(death, eps < death) for death in deaths]


@pytest.mark.parametrize("complex", ["rips", "cech"])
def test_empty_engine_has_no_bars(complex):
    engine, view = create_engine_and_view([], max_dim=2, complex=complex)
    for _ in range(2):
        assert [view.diagram(dim).shape for dim in range(3)] == [(0, 2)] * 3
        assert (view.bars(0), view.bars(2, top=3), view.betti(1), view.simplices()) == ([], [], [0, 0, 0], [])
        keys = engine.insert_many(SQUARE)
        assert len(view.bars(1)) == 1
        engine.remove_many(keys)


def test_duplicates_share_one_vertex_represented_by_min_key():
    engine, view = create_engine_and_view(SQUARE * 25_000)
    engine.remove(0)
    assert {key for pair in view.cycle(view.bars(1)[0]) for key in pair} == {1, 2, 3, 4}
    with pytest.raises(LimitError, match="simplices to list"):
        view.simplices()


def test_long_path_does_not_exceed_recursion_limit():
    engine, view = create_engine_and_view(np.arange(5000.0) ** 2, 10_000)
    assert pickle.loads(pickle.dumps(view)).bars(0, top=2) == view.bars(0)[:2]
    engine.remove(2500)
    assert view.betti(9999) == [2, 0]


@pytest.mark.parametrize("complex", ["rips", "cech"])
def test_simplices_match_reference_filtration(complex):
    points = np.random.default_rng(0).integers(4, size=(16, 2)).astype(float)
    simplices = create_engine_and_view(points, 2.5, 2, complex)[1].simplices()
    distances = reference.compute_distance_matrix(points)
    expected = build_filtration(distances, 2.5, 2, points if complex == "cech" else None)
    assert len(simplices) == len(expected)
    assert dict(simplices) == pytest.approx(expected, rel=1e-12)
    assert simplices == sorted(simplices, key=lambda entry: (entry[1], len(entry[0]), entry[0]))


def compute_cycle_lifetime(cycle, values):
    """Return the birth of the cycle's homology class as of its last edge, and the value where it becomes a boundary."""
    edges = [simplex for simplex in values if len(simplex) == 2]
    bit_by_edge = {edge: 1 << index for index, edge in enumerate(edges)}
    chain = sum(bit_by_edge[tuple(sorted(pair))] for pair in cycle)
    cycle_value = birth = values[edges[chain.bit_length() - 1]]
    column_by_pivot = {}
    for triangle in (simplex for simplex in values if len(simplex) == 3):
        column = sum(bit_by_edge[edge] for edge in combinations(triangle, 2))
        while column.bit_length() in column_by_pivot:
            column ^= column_by_pivot[column.bit_length()]
        if column:
            column_by_pivot[column.bit_length()] = column
        while chain.bit_length() in column_by_pivot:
            chain ^= column_by_pivot[chain.bit_length()]
        if chain == 0:
            return birth, values[triangle]
        if values[triangle] <= cycle_value:
            birth = values[edges[chain.bit_length() - 1]]
    return birth, inf


@pytest.mark.parametrize("complex", ["rips", "cech"])
@pytest.mark.parametrize("decimals", [0, 9])
def test_cycle_lifetime_equals_its_bar(complex, decimals):
    engine, counts_by_truncation = Engine(2.9, window=45), Counter()
    view = engine.persistence(1, complex)
    for step, point in enumerate(np.random.default_rng(0).uniform(0, 9, (200, 2)).round(decimals)):
        engine.insert(point)
        bars = view.bars(1)
        if step % 10 == 9:
            points, keys = engine.points(), engine.keys()
            distances = reference.compute_distance_matrix(points)
            values = build_filtration(distances, 2.9, 1, points if complex == "cech" else None)
            for bar in bars:
                cycle = view.cycle(bar)
                assert cycle[0] == bar.birth_simplex
                assert Counter(start for start, _ in cycle) == Counter(end for _, end in cycle)
                assert len(set(map(frozenset, cycle))) == len(cycle)
                lifetime = compute_cycle_lifetime([map(keys.index, pair) for pair in cycle], values)
                assert lifetime == pytest.approx(bar[:2], rel=1e-9)
                counts_by_truncation[bar.truncated] += 1
    assert min(counts_by_truncation[True], counts_by_truncation[False]) > 10


def test_long_cycle_is_closed_walk():
    angles = np.linspace(0, 2 * np.pi, 400, endpoint=False)
    _, view = create_engine_and_view(np.column_stack([np.cos(angles), np.sin(angles)]))
    starts, ends = zip(*view.cycle(view.bars(1)[0]), strict=True)
    assert sorted(starts) == list(range(400))
    assert ends == (*starts[1:], starts[0])


def test_cycle_of_stale_bar_raises_input_error():
    engine, view = create_engine_and_view(SQUARE)
    (bar,) = view.bars(1)
    for write in (lambda: engine.insert([0.5, 0.5]), lambda: engine.remove_many([4, bar.birth_simplex[0]])):
        write()
        with pytest.raises(InputError, match="no longer a bar"):
            view.cycle(bar)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda engine, view: Engine().persistence(), "eps"),
        (lambda engine, view: Engine(1, metric="cosine").persistence(complex="cech"), "euclidean"),
        (lambda engine, view: engine.persistence(complex="alpha"), "complex"),
        (lambda engine, view: engine.persistence(-1), "max_dim"),
        (lambda engine, view: engine.persistence(99), "max_dim"),
        (lambda engine, view: view.diagram(2), "dim"),
        (lambda engine, view: view.bars(True), "dim"),
        (lambda engine, view: view.bars(1, top=-1), "top"),
        (lambda engine, view: view.betti(3), "scale"),
        (lambda engine, view: view.betti(np.array([1, 3])), "scale must be at most eps=2, .* not 3"),
        (lambda engine, view: view.betti(np.array([1, np.nan])), "scale .*nan"),
        (lambda engine, view: view.betti([1, -1]), "scale .* not -1"),
        (lambda engine, view: view.betti([1, True]), "scale .* not True"),
        (lambda engine, view: view.betti([1, [1, 2]]), "scale"),
        (lambda engine, view: view.betti("1"), "scale"),
        (lambda engine, view: view.cycle(view.bars(0)[0]), r"bars\(1\)"),
        (lambda engine, view: view.cycle((1, 2)), r"bars\(1\)"),
        (lambda engine, view: view.cycle(Bar(1, 9, (0, 2), None, False)), "no longer"),
        (lambda engine, view: view.watch(1, print, on=1, off=2), "off"),
        (lambda engine, view: view.watch(1, None, on=1), "callable"),
    ],
)
def test_invalid_arguments_raise_input_error(call, message):
    engine, view = create_engine_and_view(SQUARE, 2)
    with pytest.raises(InputError, match=message):
        call(engine, view)
    assert engine.stats()["views"] == ["persistence(1, 'rips')"]
    engine.verify()


def test_diagram_returns_copy():
    engine, view = create_engine_and_view(SQUARE)
    for dim in range(2):
        view.diagram(dim)[:] = 7
    engine.verify()


def test_closed_view_releases_listeners_and_rejects_reads():
    engine, view = create_engine_and_view(SQUARE)
    view.betti(1)
    view.close()
    assert not engine._session.deferred_listeners
    with pytest.raises(StateError):
        view.diagram(1)


@pytest.mark.parametrize("count", [4, 2500])
def test_verify_detects_corrupt_bar(count):
    engine, view = create_engine_and_view([*SQUARE, *([9 + 2 * index, 0] for index in range(count - 4))], 1.5)
    view.refresh()
    cells = view._get_complex().tables.cells
    cells.value[cells.dimension == 2] += 0.01
    with pytest.raises(VerificationError, match="H1 has the bar"):
        engine.verify()


@pytest.mark.parametrize(
    ("count", "max_dim", "complex", "max_edges"),
    [(1000, 2, "cech", 50_000_000), (300, 5, "rips", 1_000_000), (1200, 1, "rips", 1_000_000)],
    ids=["cliques", "visits", "edges"],
)
def test_build_over_budget_raises_limit_error(count, max_dim, complex, max_edges):
    engine, view = create_engine_and_view(
        np.random.default_rng(0).random((count, 30)), inf, max_dim, complex, max_edges=max_edges
    )
    with pytest.raises(LimitError, match=r"lower eps .* max_dim"):
        view.diagram(1)
    engine.remove_many(range(10, count))
    engine.verify()


def test_build_with_too_many_visits_for_its_degree_raises_limit_error():
    major, minor = np.random.default_rng(0).uniform(0, 2 * np.pi, (2, 3000))
    torus = np.column_stack([(2 + np.cos(minor)) * np.cos(major), (2 + np.cos(minor)) * np.sin(major), np.sin(minor)])
    engine, view = create_engine_and_view(torus, inf, 2)
    with pytest.raises(LimitError, match=r"more than 50,016,672 simplices to examine, at a mean degree of 2,999"):
        view.diagram(2)
    engine.update_settings(eps=0.1)
    assert view.betti(0) == [3000, 0, 0]


def test_repair_over_budget_raises_limit_error():
    engine, view = create_engine_and_view([], max_dim=2, complex="cech", max_edges=10_000)
    points = iter(np.random.default_rng(0).random((100, 30)))
    with pytest.raises(LimitError, match="lower eps"):
        any(engine.insert(point) < 0 or view.refresh() for point in points)
    engine.remove_many(engine.keys()[10:])
    engine.verify()


def test_top_bars_converts_only_requested_bars_despite_ties(monkeypatch):
    engine, view = create_engine_and_view(np.argwhere(np.ones((40, 40))), 1.2)
    converted_counts, to_bars = [], view._to_bars

    def record_conversion(dim, values, sites):
        converted_counts.append(len(values))
        return to_bars(dim, values, sites)

    monkeypatch.setattr(view, "_to_bars", record_conversion)
    for key in range(0, 1600, 97):
        assert [view.bars(dim, top=3) for dim in range(2)] == [view.bars(dim)[:3] for dim in range(2)]
        assert converted_counts[-4:-2] == [3, 3]
        engine.remove(key)
