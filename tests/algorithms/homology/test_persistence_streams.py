"""Persistence on long streams, compared with GUDHI, Ripser and the reference implementation."""

from itertools import combinations

import numpy as np
import pytest
from ripser import ripser

from incluster import Engine, reference
from incluster.delay_embedding import DelayEmbedding
from incluster.reference.homology import build_filtration, compute_persistence_pairs


def sample_normal(count, dimension):
    return np.random.default_rng(0).normal(size=(count, dimension))


def sample_sphere(count, dimension=3):
    points = sample_normal(count, dimension)
    return points / np.linalg.norm(points, axis=1, keepdims=True)


def sample_lattice(count, side_length, dimension):
    return np.random.default_rng(0).integers(side_length, size=(count, dimension)).astype(float)


def embed_noisy_sine(count):
    return DelayEmbedding(3, 5).extend(np.sin(np.arange(count + 10) / 3.3) + sample_normal(count + 10, 1)[:, 0] / 8)


def stream_through_window(points, window, max_dim, complex="rips", check_count=12, **options):
    """Insert `points`, read after most writes, and yield the engine and its view `check_count` times."""
    engine, rng = Engine(window=window, **options), np.random.default_rng(1)
    view = engine.persistence(max_dim, complex)
    for step, point in enumerate(points, 1):
        engine.insert(point)
        if step % 7 == 0:
            engine.remove(int(rng.choice(engine.keys())))
        if rng.random() < 0.8:
            view.bars(max_dim, top=2)
        if step % (len(points) // check_count) == 0:
            yield engine, view
    assert view._get_complex().repair_count > 8 * view._get_complex().rebuild_count


def assert_same_diagram(actual, expected, tolerance=0.0):
    actual, expected = (rows[rows[:, 1] - rows[:, 0] > tolerance] for rows in (actual, np.reshape(expected, (-1, 2))))
    if tolerance:
        np.testing.assert_allclose(np.sort(actual, axis=0), np.sort(expected, axis=0), rtol=0, atol=tolerance)
    else:
        assert sorted(actual.tolist()) == sorted(expected.tolist())


def compute_gudhi_diagrams(matrix, eps, max_dim):
    gudhi = pytest.importorskip("gudhi")
    rips = gudhi.RipsComplex(distance_matrix=matrix, max_edge_length=np.nextafter(eps, 0))
    tree = rips.create_simplex_tree(max_dimension=1)
    tree.collapse_edges()
    tree.expansion(max_dim + 1)
    tree.compute_persistence(homology_coeff_field=2, persistence_dim_max=tree.dimension() <= max_dim)
    return [tree.persistence_intervals_in_dimension(dim) for dim in range(max_dim + 1)]


STREAMS = {
    "sphere": (sample_sphere(900), 250, 0.62, "euclidean"),
    "sorted": (np.array(sorted(sample_normal(900, 3).tolist())), 200, 0.8, "euclidean"),
    "drifting": (sample_normal(900, 3).cumsum(axis=0), 200, 5, "cityblock"),
    "grid in raster order": (np.column_stack(np.divmod(np.arange(600.0), 12)), 150, 2.3, "euclidean"),
    "duplicates": (sample_lattice(700, 5, 3), 130, 1.8, "euclidean"),
    "ties": (sample_lattice(500, 6, 3), 60, 3, "chebyshev"),
    "near ties": (sample_lattice(600, 6, 3) + sample_normal(600, 3) * 1e-9, 100, 2.3, "euclidean"),
    "large offset and scale": (sample_sphere(300) * 1e100 + 1e103, 60, 1e100, "euclidean"),
    "high dimension": (sample_normal(400, 12), 70, 4.4, "euclidean"),
    "cosine": (sample_normal(400, 5), 80, 0.7, "cosine"),
    "callable": (sample_normal(240, 3), 50, 2, lambda x, y: float(((x - y) ** 2).sum())),
    "signal": (embed_noisy_sine(400), 70, np.inf, "euclidean"),
}


@pytest.mark.parametrize("max_dim", [1, 2])
@pytest.mark.parametrize("name", STREAMS)
def test_rips_equals_gudhi_exactly(name, max_dim):
    points, window, eps, metric = STREAMS[name]
    for engine, view in stream_through_window(points, window, max_dim, eps=eps, metric=metric):
        distances = reference.compute_distance_matrix(engine.points(), metric)
        for dim, expected in enumerate(compute_gudhi_diagrams(distances, eps, max_dim)):
            assert_same_diagram(view.diagram(dim), expected)
            assert_same_diagram(np.reshape([bar[:2] for bar in view.bars(dim)], (-1, 2)), expected)


@pytest.mark.parametrize(
    ("points", "window", "eps", "max_dim"),
    [
        (embed_noisy_sine(700), 300, np.inf, 1),
        (sample_sphere(200, 4), 36, np.inf, 3),
        (sample_sphere(120, 9), 24, 1.7, 4),
    ],
    ids=["high degree", "H3", "H4"],
)
def test_rips_equals_ripser(points, window, eps, max_dim):
    top_bar_count = 0
    for engine, view in stream_through_window(points, window, max_dim, eps=eps):
        distances = reference.compute_distance_matrix(engine.points())
        ripser_result = ripser(distances, max_dim, eps, distance_matrix=True)
        for dim, expected in enumerate(ripser_result["dgms"]):
            assert_same_diagram(view.diagram(dim), expected, 1e-6)
        top_bar_count += len(view.diagram(max_dim))
    assert top_bar_count


@pytest.mark.parametrize(
    ("points", "window", "eps", "max_dim"),
    [
        (sample_normal(400, 2), 80, 0.9, 1),
        (sample_normal(150, 2), 18, np.inf, 1),
        (sample_sphere(300), 70, 0.9, 2),
        (sample_normal(150, 3), 30, 2, 2),
        (sample_lattice(200, 4, 3), 40, 1.9, 2),
        (sample_normal(60, 4), 11, np.inf, 3),
    ],
)
def test_cech_equals_alpha_complex(points, window, eps, max_dim):
    gudhi = pytest.importorskip("gudhi")
    for engine, view in stream_through_window(points, window, max_dim, "cech", eps=eps):
        tree = gudhi.AlphaComplex(points=np.unique(engine.points(), axis=0), precision="exact").create_simplex_tree()
        tree.compute_persistence(homology_coeff_field=2, persistence_dim_max=True)
        for dim in range(max_dim + 1):
            expected = 2 * np.sqrt(tree.persistence_intervals_in_dimension(dim).reshape(-1, 2))
            expected[expected >= eps] = np.inf
            assert_same_diagram(view.diagram(dim), expected[expected[:, 0] < eps], 1e-7)


def compute_bar_simplices(values):
    """Map the birth simplex of each bar of dimensions 0 to 2 to its death simplex, or to None."""
    pairs = compute_persistence_pairs(values).items()
    return {
        birth: death for birth, death in pairs if len(birth) < 4 and (death is None or values[death] > values[birth])
    }


def sort_by_entry_edges(values):
    """Return the filtration in the view's order, which differs only among tetrahedra that share their last edge."""
    position = {simplex: index for index, simplex in enumerate(values)}

    def get_sort_key(simplex):
        if len(simplex) < 4:
            return values[simplex], len(simplex), position[simplex]
        last_edge = max(combinations(simplex, 2), key=position.get)
        other_vertices = [vertex for vertex in simplex if vertex not in last_edge]
        entry_edges = [max(position[tuple(sorted((end, vertex)))] for end in last_edge) for vertex in other_vertices]
        return values[simplex], 4, position[last_edge], sorted(entry_edges, reverse=True)

    return {simplex: values[simplex] for simplex in sorted(values, key=get_sort_key)}


@pytest.mark.parametrize("points", [sample_sphere(150), np.unique(sample_lattice(400, 6, 3), axis=0)[::-1] % 5.5])
def test_bar_simplices_match_reference_pairs(points):
    shuffled = np.random.default_rng(0).permutation(points)
    for engine, view in stream_through_window(shuffled, 24, 2, eps=np.ptp(points) * 0.8, check_count=6):
        keys, live_points = engine.keys(), engine.points()
        distances = reference.compute_distance_matrix(live_points)
        values = build_filtration(distances, engine.eps, 2, ranks=reference.compute_ranks(live_points))
        actual = {
            tuple(map(keys.index, bar.birth_simplex)): bar.death_simplex and tuple(map(keys.index, bar.death_simplex))
            for dim in range(3)
            for bar in view.bars(dim)
        }
        expected = compute_bar_simplices(values)
        assert actual.keys() == expected.keys()
        assert all(actual[birth] == expected[birth] for birth in actual if len(birth) < 3)
        assert actual == compute_bar_simplices(sort_by_entry_edges(values))


@pytest.mark.parametrize(("max_dim", "complex"), [(2, "rips"), (1, "cech")])
def test_results_are_independent_of_write_history(max_dim, complex):
    for engine, view in stream_through_window(sample_lattice(400, 9, 2), 70, max_dim, complex, eps=2.5):
        rebuilt_engine = Engine(2.5)
        rebuilt_engine.insert_many(engine.points()[::-1], engine.keys()[::-1])
        rebuilt_view = rebuilt_engine.persistence(max_dim, complex)
        assert all(view.bars(dim) == rebuilt_view.bars(dim) for dim in range(max_dim + 1))
        assert all(view.cycle(bar) == rebuilt_view.cycle(bar) for bar in view.bars(1))


@pytest.mark.parametrize(("max_dim", "complex", "window"), [(1, "rips", 400), (2, "rips", 400), (1, "cech", 150)])
def test_memory_and_step_count_are_bounded_in_sliding_window(max_dim, complex, window):
    engine = Engine(0.4, window=window)
    view, memory_bytes, step_counts = engine.persistence(max_dim, complex), [], []
    for point in sample_sphere(12_000):
        engine.insert(point)
        view.bars(1, top=1)
        memory_bytes.append(view._get_complex().tables.get_memory_bytes() if len(step_counts) % 1000 == 999 else 0)
        step_counts.append(view._get_complex().tables.reduction_state.step_count.item())
    assert view._get_complex().rebuild_count < 3
    assert memory_bytes[-1] <= 1.2 * memory_bytes[2999]
    assert sum(step_counts[-3000:]) <= 1.2 * sum(step_counts[1000:4000])


def test_update_takes_small_fraction_of_rebuild_steps():
    points = np.random.default_rng(0).random((10_200, 2))
    engine = Engine(0.022, window=10_000)
    engine.insert_many(points[:10_000])
    view = engine.persistence()
    view.refresh()
    step_counter = view._get_complex().tables.reduction_state.step_count
    rebuild_steps, update_steps = step_counter.item(), 0
    for point in points[10_000:]:
        engine.insert(point)
        view.refresh()
        update_steps += view._get_complex().tables.reduction_state.step_count.item()
    assert view._get_complex().rebuild_count == 1
    assert update_steps / 200 < rebuild_steps / 30
    engine.verify()
