"""Reads the artists back from the Axes, and compares them with the view or with SciPy."""

import io
import re
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.collections import LineCollection, PathCollection, PolyCollection
from matplotlib.figure import Figure
from scipy.cluster import hierarchy
from scipy.spatial.distance import pdist, squareform

from incluster import Engine, InputError, StateError, plot, reference
from incluster.plot import callouts, points, style

RNG = np.random.default_rng(0)
POINTS = RNG.random((60, 2))
SQUARE = [[0, 0], [1, 0], [1, 1], [0, 1]]

PLOT_FUNCTIONS = {
    "components": lambda engine, ax: plot.clusters(engine.components(), ax=ax),
    "cut": lambda engine, ax: plot.clusters(engine.linkage(), 1, ax=ax),
    "dendrogram": lambda engine, ax: plot.dendrogram(engine.linkage(), 1, ax=ax),
    "condensed_tree": lambda engine, ax: plot.condensed_tree(engine.hdbscan(2), ax=ax),
    "heads": lambda engine, ax: plot.heads(engine.farthest_first(), 1, ax=ax),
    "dasgupta": lambda engine, ax: plot.heads(engine.dasgupta(), max(len(engine) // 2, 1), ax=ax),
    "barcode": lambda engine, ax: plot.barcode(engine.persistence(), ax=ax),
    "diagram": lambda engine, ax: plot.diagram(engine.persistence(), ax=ax),
    "loop": lambda engine, ax: plot.loop(engine.persistence(), ax=ax),
}


def create_engine(X, keys=None, **options):
    engine = Engine(**options)
    engine.insert_many(X, keys)
    return engine


@pytest.fixture
def ax():
    return Figure().add_subplot()


def render_figure(ax, format="svg"):
    file = io.BytesIO()
    ax.figure.savefig(file, format=format)
    return file.getvalue()


def list_collections(ax, collection_type):
    return [collection for collection in ax.collections if type(collection) is collection_type]


def get_polylines(ax, vertex_count=2):
    paths = [path.vertices for collection in list_collections(ax, LineCollection) for path in collection.get_paths()]
    paths = [path for path in paths if np.isnan(path[:, 0]).argmax() == vertex_count]
    return np.concatenate(paths).reshape(-1, vertex_count + 1, 2)[:, :vertex_count]


def sort_polylines(polylines):
    return sorted(sorted(polyline) for polyline in np.asarray(polylines).tolist())


def get_marker_positions(ax):
    return np.asarray(list_collections(ax, PathCollection)[-1].get_offsets())


def get_polygons(ax):
    return [path.vertices for path in list_collections(ax, PolyCollection)[0].get_paths()]


def assert_colored_by(ax, labels):
    colors = list_collections(ax, PathCollection)[-1].get_facecolors()
    label_color_pairs = np.unique(np.column_stack([labels, colors]), axis=0)
    assert len(label_color_pairs) == len(set(labels)) == len(np.unique(colors, axis=0))


def test_components_plot_includes_eps_graph(ax):
    engine = create_engine(RNG.random((20, 2)), eps=0.2)
    engine.insert_many(POINTS)
    engine.remove_many(range(20))
    assert plot.clusters(engine.components(), top=0, ax=ax) is ax
    np.testing.assert_array_equal(get_marker_positions(ax), POINTS)
    expected = sort_polylines(POINTS[np.argwhere(np.triu(squareform(pdist(POINTS) < 0.2)))])
    assert sort_polylines(get_polylines(ax)) == expected


@pytest.mark.parametrize(
    ("method", "cut"), [("linkage", {"k": 4}), ("linkage", {"height": 1}), ("farthest_first", {"k": 5})]
)
def test_clusters_are_colored_by_label(ax, method, cut):
    engine = create_engine(POINTS)
    view = engine.linkage("ward") if method == "linkage" else engine.farthest_first()
    assert_colored_by(plot.clusters(view, **cut, ax=ax), view.labels(**cut))


def test_tracked_cluster_keeps_its_color_when_sizes_change():
    engine = create_engine([0, 1, 2, 20, 21, 40])
    clustering = engine.linkage().track_clusters(height=5)
    colors = []
    for _ in range(2):
        ax = plot.clusters(clustering, ax=Figure().add_subplot())
        assert_colored_by(ax, clustering.labels())
        colors.append(list_collections(ax, PathCollection)[-1].get_facecolors()[:6])
        engine.insert_many([41, 42, 43, 44, 22, 23])
    np.testing.assert_array_equal(*colors)


@pytest.mark.parametrize("view_name", ["components", "tracked", "hierarchy"])
def test_noise_is_gray_and_below_clusters(ax, view_name):
    engine = create_engine(POINTS, eps=0.1)
    views = {"components": engine.components(), "tracked": engine.linkage().track_clusters(height=0.1)}
    cut = {} if view_name in views else {"height": 0.1}
    plot.clusters(views.get(view_name, engine.linkage()), **cut, min_size=4, ax=ax)
    is_noise = engine.components().labels(min_size=4) == -1
    noise, clustered = list_collections(ax, PathCollection)
    np.testing.assert_array_equal(noise.get_offsets(), POINTS[is_noise])
    np.testing.assert_array_equal(clustered.get_offsets(), POINTS[~is_noise])
    np.testing.assert_array_equal(noise.get_facecolors(), style.COLORS[[style.NOISE_GRAY]])
    assert noise.zorder < clustered.zorder
    assert f"{is_noise.sum()} noise points" in ax.get_title()
    with pytest.raises(InputError, match="min_size"):
        plot.clusters(engine.components(), min_size=0, ax=ax)


def create_hot_spots():
    """Return components with hot spots of 30, 20 and 10 points in one corner, a pair, and 100 singletons."""
    hot_spots = np.repeat([[0.2, 0.3], [0.7, 0.3], [0.4, 0.7], [5.5, 5.5]], [30, 20, 10, 2], axis=0)
    engine = create_engine(np.vstack([hot_spots, np.argwhere(np.ones((10, 10)))]), eps=0.1)
    return engine.components()


def test_largest_clusters_are_labeled_and_drawn_on_top(ax):
    view = create_hot_spots()
    plot.clusters(view, top=3, ax=ax)
    assert [text.get_text() for text in ax.texts] == [
        f"#{view.label(key)} n={size}" for key, size in [(0, 30), (30, 20), (50, 10)]
    ]
    assert [text.xy for text in ax.texts] == [(0.2, 0.3), (0.7, 0.3), (0.4, 0.7)]
    layers = sorted(list_collections(ax, PathCollection), key=lambda layer: layer.zorder)
    assert [len(layer.get_offsets()) for layer in layers] == [100, 2, 60]
    assert len({layer.zorder for layer in layers}) == 3
    full_color = style.COLORS[style.assign_stable_color_indices(view.label(60))]
    assert (layers[1].get_facecolors()[0, :3] > full_color[:3]).any()


def test_cluster_names_replace_ids_as_plain_text(ax):
    view = create_hot_spots()
    plot.clusters(view, top=2, names={view.label(0): r"$\fees$"}, ax=ax)
    ax.figure.canvas.draw()
    assert [text.get_text() for text in ax.texts] == [r"$\fees$ n=30", f"#{view.label(30)} n=20"]


def test_callouts_stay_inside_axes_and_do_not_overlap(ax):
    adjacent_hot_spots = np.repeat(POINTS[:8] / 2 + [4, 1], 6, axis=0)
    plot.clusters(create_engine([*adjacent_hot_spots, (0, 0), (9, 9)], eps=1e-6).components(), ax=ax)
    for size in (6, 4), (4, 3):
        ax.figure.set_size_inches(size)
        ax.figure.draw_without_rendering()
        boxes = [text.get_bbox_patch().get_window_extent() for text in ax.texts if text.get_visible()]
        assert [box.count_overlaps(boxes) for box in boxes] == [1] * len(boxes)
        assert len(boxes) >= 6
        assert all(ax.bbox.contains(*corner) for box in boxes for corner in box.corners())


def test_callout_is_omitted_once_removed_or_out_of_view(ax):
    plot.clusters(create_hot_spots(), ax=ax)
    ax.texts[0].remove()
    ax.set(adjustable="box", xlim=(0, 2), ylim=(0, 2))
    with pyplot.rc_context({"svg.fonttype": "none"}):
        assert re.findall(r" n=(\d+)</text>", render_figure(ax).decode()) == ["20", "10"]


def test_kmeans_plot_needs_no_k(ax):
    view = create_engine(POINTS).kmeans(4)
    assert_colored_by(plot.clusters(view, ax=ax), view.labels())


def test_singletons_are_gray_and_largest_clusters_have_distinct_colors():
    labels = np.repeat(np.arange(30) * 10, np.arange(30) + 1)
    color_indices = style.assign_color_indices(labels)
    assert np.flatnonzero(color_indices == style.GRAY).tolist() == [0]
    assert len(set(color_indices[labels >= 200])) == 10


def test_title_reports_edge_sampling(ax, monkeypatch):
    monkeypatch.setattr(points, "MAX_DRAWN_EDGES", 100)
    plot.clusters(create_engine(POINTS, eps=2).components(), ax=ax)
    assert len(get_polylines(ax)) == 100
    assert "100 of 1,770 edges" in ax.get_title()


@pytest.mark.parametrize("method", ["single", "ward", "centroid"])
def test_dendrogram_matches_scipy(ax, method):
    expected = hierarchy.dendrogram(hierarchy.linkage(POINTS[:30], method), no_plot=True)
    plot.dendrogram(create_engine(POINTS[:30]).linkage(method), ax=ax)
    links = np.stack([(np.array(expected["icoord"]) - 5) / 10, expected["dcoord"]], axis=2)
    np.testing.assert_allclose(sort_polylines(get_polylines(ax, 4)), sort_polylines(links))
    assert [label.get_text() for label in ax.get_xticklabels()] == expected["ivl"]
    assert not ax.lines


@pytest.mark.parametrize("k", [1, 2, 7, 60])
def test_cut_line_crosses_k_branches(ax, k):
    plot.dendrogram(create_engine(POINTS).linkage("ward"), k, ax=ax)
    cut, heights = ax.lines[0].get_ydata()[0], get_polylines(ax, 4)[:, 1, 1]
    assert (heights > cut).sum() == k - 1
    assert get_polylines(ax)[:, 1, 1].tolist() == [cut] * k
    for collection in list_collections(ax, LineCollection):
        for path, color in zip(collection.get_paths(), collection.get_colors(), strict=True):
            is_foreground, y = (color == style.COLORS[style.FOREGROUND]).all(), path.vertices[:, 1]
            assert np.nanmin(y) >= cut if is_foreground else np.nanmax(y) <= cut


def test_dendrogram_handles_deep_tree(ax):
    plot.dendrogram(create_engine(np.arange(5000.0) ** 2).linkage(), height=5000, ax=ax)
    assert len(get_polylines(ax, 4)) == 4999
    assert ax.get_title() == "5,000 points in 2,500 clusters"


@pytest.mark.parametrize("method", ["single", "ward"])
def test_large_dendrogram_has_bold_top_and_light_bottom(ax, method):
    view = create_engine(np.random.default_rng(0).normal(size=(3000, 5))).linkage(method)
    plot.dendrogram(view, ax=ax).set_axis_off()
    assert sorted(get_polylines(ax, 4)[:, 1, 1]) == sorted(view.heights())
    is_dark = pyplot.imread(io.BytesIO(render_figure(ax, "png")))[::-1, :, 0] < 0.4
    leaf_row, root_row = ax.transData.transform([(0, np.median(view.heights())), (0, view.heights(1)[0])])[:, 1]
    assert is_dark[: int(leaf_row)].mean(axis=1).max() < 0.15
    assert is_dark[int(root_row) - 1 : int(root_row) + 2].mean(axis=1).max() > 0.15


def test_dendrogram_labels_wide_clusters_below_their_leaves(ax):
    plot.dendrogram(create_engine([*range(60), *range(100, 139), 1000]).linkage(), 3, ax=ax)
    assert [label.get_text() for label in ax.get_xticklabels()] == ["#0 n=60", "#1 n=39"]
    first_x, second_x = ax.get_xticks()
    assert abs(first_x - second_x) == (60 + 39) / 2


def test_infinite_heights_are_drawn_at_the_top(ax):
    engine = create_engine([0, 1, 9], metric=lambda a, b: abs(a - b)[0] if abs(a - b) < 5 else np.inf)
    plot.dendrogram(engine.linkage(), 2, ax=ax)
    assert ax.get_yticklabels()[-1].get_text() == "∞"
    assert sorted(get_polylines(ax, 4)[:, 1, 1]) == [1, ax.get_yticks()[-1]]


def create_hdbscan(spacing):
    """Return the view of three weighted groups of points, and two outliers."""
    rng, engine = np.random.default_rng(0), Engine()
    X = rng.normal(size=(90, 2)) + np.repeat([[0, 0], [spacing, 0], [0, 2 * spacing]], [40, 30, 20], axis=0)
    engine.insert_many([*X, (-spacing, -spacing), (2 * spacing, 2 * spacing)], weights=rng.integers(1, 3, 92))
    return engine.hdbscan(6)


@pytest.mark.parametrize(("spacing", "scale"), [(3, "linear"), (1000, "log")])
def test_icicle_width_is_remaining_weight(ax, spacing, scale):
    view = create_hdbscan(spacing)
    tree, outlines = view.compute_condensed_tree(), get_polygons(plot.condensed_tree(view, ax=ax))
    assert (ax.get_yscale(), ax.yaxis_inverted()) == (scale, True)
    for y in (np.geomspace if scale == "log" else np.linspace)(*ax.get_ylim(), 40)[1:-1]:
        crossings = [sorted(outline[np.flatnonzero(np.diff(outline[:, 1] > y)), 0].tolist()) for outline in outlines]
        intervals = np.reshape(sorted(filter(None, crossings)), (-1, 2))
        assert len(intervals) == ((tree.birth_lambda <= y) & (y < tree.death_lambda)).sum()
        assert np.diff(intervals).sum() == pytest.approx(tree.point_weight[tree.point_lambda > y].sum())
        assert (np.diff(intervals.ravel()) > 0).all()  # No two overlap.


def test_selected_icicles_have_colors_and_labels_of_clusters_plot(ax):
    view = create_hdbscan(1000)
    plot.condensed_tree(view, ax=ax)
    scatter_ax = plot.clusters(view, ax=Figure().add_subplot())
    assert [text.get_text() for text in ax.texts] == [text.get_text() for text in scatter_ax.texts]
    assert len(ax.texts) == 3
    labels, icicles = view.labels(), list_collections(ax, PolyCollection)[0]
    point_colors = list_collections(scatter_ax, PathCollection)[-1].get_facecolors()
    label_to_color = dict(zip(labels[labels != -1].tolist(), point_colors.tolist(), strict=True))
    ids = view.compute_condensed_tree().cluster_id.tolist()
    for text, (label, _) in zip(ax.texts, callouts.list_largest_clusters(labels, 3), strict=True):
        assert icicles.get_facecolors()[ids.index(label)].tolist() == label_to_color[label]
        assert icicles.get_paths()[ids.index(label)].contains_point(text.xy)


def test_icicles_of_duplicate_points_reach_end_of_axis(ax):
    plot.condensed_tree(create_engine([0] * 5 + [1] * 5).hdbscan(3), ax=ax)
    assert [outline[:, 1].max() for outline in get_polygons(ax)] == [1, *[ax.get_ylim()[0]] * 2]


@pytest.mark.parametrize(
    ("metric", "params"), [("euclidean", None), ("cityblock", None), ("chebyshev", None), ("minkowski", {"p": 3})]
)
def test_ball_outline_is_at_radius_under_metric(ax, metric, params):
    engine = create_engine(POINTS, metric=metric, metric_params=params)
    view = engine.farthest_first()
    plot.heads(view, 4, ax=ax)
    for head, outline in zip(view.heads(4), get_polygons(ax), strict=True):
        distances = reference.compute_distance_matrix([engine[head], *outline], metric, params)[0, 1:]
        np.testing.assert_allclose(distances, view.radius(4))


def test_haversine_ball_radius_is_in_kilometers(ax):
    view = create_engine([(60, 10), (50, 30)], metric="haversine").farthest_first(start=0)
    outline = get_polygons(plot.heads(view, 1, ax=ax))[0][:, ::-1]
    assert get_marker_positions(ax).tolist() == [[10, 60], [30, 50]]
    distances = reference.compute_distance_matrix([(60, 10), *outline], "haversine")[0, 1:]
    np.testing.assert_allclose(distances, view.radius(1))
    assert ax.get_title() == f"1 head, radius {view.radius(1):,.0f} km"


def test_ball_containing_pole_covers_every_longitude(ax):
    view = create_engine([(80, 0), (50, 0)], metric="haversine").farthest_first(start=0)
    outline = get_polygons(plot.heads(view, 1, ax=ax))[0]
    np.testing.assert_allclose([outline.min(axis=0), outline.max(axis=0)], [[-180, 50], [180, 90]])


@pytest.mark.parametrize(("other_points", "segment_count"), [([], 1), ([(0, 0)], 2)])
def test_edge_across_antimeridian_wraps_around(ax, other_points, segment_count):
    plot.clusters(create_engine([(0, 179), (1, -179), *other_points], eps=500, metric="haversine").components(), ax=ax)
    assert np.ptp(get_polylines(ax)[:, :, 0], axis=1).tolist() == [2] * segment_count


def test_unrepresentable_ball_falls_back_to_convex_hull(ax):
    plot.heads(create_engine([*SQUARE, [0.5, 0.5]], metric="canberra").farthest_first(), 1, ax=ax)
    assert np.unique(get_polygons(ax)[0], axis=0).tolist() == sorted(SQUARE)


def test_dasgupta_plot_includes_tree_edges(ax):
    view = create_engine(POINTS).dasgupta()
    plot.heads(view, 3, ax=ax)
    assert sort_polylines(get_polylines(ax)) == sort_polylines(POINTS[list(view.tree().edges)])
    assert_colored_by(ax, view.labels(3))


@pytest.mark.parametrize("kind", ["high-dimensional", "precomputed", "objects"])
def test_projection_preserves_distances_of_coplanar_points(ax, kind):
    if kind == "high-dimensional":
        engine = create_engine(POINTS @ np.linalg.qr(RNG.normal(size=(9, 2))).Q.T + 100)
    elif kind == "precomputed":
        distances = squareform(pdist(POINTS))
        engine = create_engine(range(60), metric="precomputed", metric_params={"distances": distances})
    else:
        engine = create_engine([complex(*point) for point in POINTS], metric=lambda a, b: abs(a - b))
    plot.clusters(engine.linkage(), 2, ax=ax)
    np.testing.assert_allclose(pdist(get_marker_positions(ax)), pdist(POINTS))


def test_1d_points_use_insertion_order_as_y(ax):
    plot.heads(create_engine([5, 1, 2]).farthest_first(start=0), 1, ax=ax)
    assert get_marker_positions(ax).tolist() == [[5, 0], [1, 1], [2, 2]]
    assert set(get_polygons(ax)[0][:, 0]) == {1, 9}


def test_barcode_and_diagram_match_bars(ax):
    view = create_engine(POINTS, eps=0.25).persistence()
    plot.barcode(view, top=5, ax=ax)
    infinity_position = ax.get_xticks()[-1]
    assert np.isinf(view.diagram(1)[0, 1])
    expected = np.vstack([view.diagram(0)[:5], view.diagram(1)[:5]]).clip(0, infinity_position)
    np.testing.assert_array_equal(get_polylines(ax)[:, :, 0], expected)
    assert ax.get_yticklabels()[0].get_text() == "$H_0$\n5 of\n60"
    ax.clear()
    for dim, markers in enumerate(list_collections(plot.diagram(view, ax=ax), PathCollection)):
        np.testing.assert_array_equal(markers.get_offsets(), view.diagram(dim).clip(0, infinity_position))
    assert ax.lines[0].get_ydata()[0] == infinity_position > view.diagram(0)[1, 1]


def test_equal_infinite_bars_are_drawn_once_with_their_count(ax):
    view = create_engine([0, 0.25, 0.75, *range(10, 500, 10)], eps=1).persistence(0)
    plot.barcode(view, top=2, ax=ax)
    assert get_polylines(ax)[:, 1, 0].tolist() == [ax.get_xticks()[-1], 0.5]
    assert ax.get_yticklabels()[0].get_text() == "$H_0$\n51 of\n52"
    for drawn_ax in ax, plot.diagram(view, ax=Figure().add_subplot()):
        assert [text.get_text() for text in drawn_ax.texts] == ["× 50"]


def test_loop_plot_of_square_draws_its_four_edges(ax):
    view = create_engine(SQUARE, list("abcd"), eps=1.2).persistence()
    plot.loop(view, view.bars(1)[0], ax=ax)
    sides = [[SQUARE[index - 1], SQUARE[index]] for index in range(4)]
    assert sort_polylines(get_polylines(ax)) == sort_polylines(sides)
    assert ax.get_title() == "A loop of 4 edges, alive from 1 to at least 1.2"


def test_plot_zooms_to_small_loop_among_many_points(ax):
    engine = create_engine([*SQUARE, [2.5, 2.4], *(np.argwhere(np.ones((30, 30))) * 3 + 4)], eps=1.5)
    plot.loop(engine.persistence(), ax=ax)
    assert get_marker_positions(ax).tolist() == [*SQUARE, [2.5, 2.4]]
    assert ax.get_title() == "A loop of 4 edges, alive from 1 to 1.41\n5 of 905 points drawn"


def test_annotations_do_not_overlap(ax):
    engine = create_engine([[0, 0]] * 6 + [[1, 1]], [f"key {index}" for index in range(7)], eps=1)
    plot.clusters(engine.components(), ax=ax)
    with pyplot.rc_context({"svg.fonttype": "none"}):
        assert re.findall(r">key (.)</text>", render_figure(ax).decode()) == list("01236")
    boxes = [text.get_window_extent() for text in ax.texts[:4]]
    assert [box.count_overlaps(boxes) for box in boxes] == [1] * 4


def test_key_with_control_characters_produces_well_formed_svg(ax):
    plot.dendrogram(create_engine([0, 1], ["a\0b", "two\nlines"]).linkage(), ax=ax)
    assert [label.get_text() for label in ax.get_xticklabels()] == ["a\N{REPLACEMENT CHARACTER}b", "two lines"]
    assert ElementTree.fromstring(render_figure(ax)).tag.endswith("svg")


def test_keys_are_not_parsed_as_markup():
    keys = ["$x$", "_a", r"$\unknown{$", "<b>&"]
    engine = create_engine(SQUARE, keys, eps=1.2)
    for plot_name in ("components", "dendrogram", "loop"):
        with pyplot.rc_context({"svg.fonttype": "none"}):
            svg = render_figure(PLOT_FUNCTIONS[plot_name](engine, Figure().add_subplot())).decode()
        assert all(f">{key}</text>" in svg for key in [*keys[:3], "&lt;b&gt;&amp;"])


def compute_zero_or_infinite_distance(a, b):
    return 0 if a == b else np.inf


@pytest.mark.parametrize(
    ("X", "metric"),
    [
        ([], "euclidean"),
        ([], "haversine"),
        ([3], "euclidean"),
        ([[1, 2, 3]], "cosine"),
        ([[1, 2, 3, 4], [4, 3, 2, 1]], "euclidean"),
        ([[90, 0]], "haversine"),
        ([[1, 2, 3]] * 5, "hamming"),
        ([[0, 0], [1, 1], [2, 2], [3, 3]], "canberra"),
        ([[0, 0, 1e150], [-1e150, 0, 0], [0, 1, 2]], "euclidean"),
        (["a"], compute_zero_or_infinite_distance),
        (["a", "b", "c"], compute_zero_or_infinite_distance),
    ],
)
def test_degenerate_inputs_are_drawn_without_warning(X, metric):
    engine, figure = create_engine(X, eps=1, metric=metric), Figure(dpi=30)
    for draw, ax in zip(PLOT_FUNCTIONS.values(), figure.subplots(3, 3).flat, strict=True):
        assert draw(engine, ax) is ax
        assert np.isfinite([ax.get_xlim(), ax.get_ylim()]).all()
    assert render_figure(ax, "png").startswith(b"\x89PNG")


@pytest.mark.parametrize("plot_name", ["components", "dendrogram"])
def test_large_plot_has_few_paths_and_small_file(ax, plot_name):
    PLOT_FUNCTIONS[plot_name](create_engine(RNG.random((20_000, 2)), eps=0.008), ax)
    assert sum(len(collection.get_paths()) for collection in ax.collections) < 500
    assert len(render_figure(ax)) < 1e6


def test_clusters_handles_many_duplicates(ax):
    plot.clusters(create_engine(np.ones((100_000, 2)), eps=1).components(), ax=ax)
    assert ax.get_title() == "100,000 points in 1 cluster below ε = 1"


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (plot.clusters, "needs a view, such as"),
        (lambda engine: plot.clusters(engine.linkage()), "give either k or height"),
        (lambda engine: plot.clusters(engine.farthest_first(), height=1), "by k alone"),
        (lambda engine: plot.clusters(engine.components(), 3), "takes no k or height"),
        (lambda engine: plot.clusters(engine.components(), top=-1), "top must be"),
        (lambda engine: plot.clusters(engine.persistence()), "has no clusters"),
        (lambda engine: plot.dendrogram(engine.components()), "needs a hierarchy"),
        (lambda engine: plot.dendrogram(engine.linkage(), 5), "k must be"),
        (lambda engine: plot.condensed_tree(engine.linkage()), "needs engine.hdbscan"),
        (lambda engine: plot.condensed_tree(engine.hdbscan(), top=-1), "top must be"),
        (lambda engine: plot.heads(engine.linkage(), 2), "needs engine.farthest_first"),
        (lambda engine: plot.barcode(engine.persistence(), top=0), "top must be"),
        (lambda engine: plot.diagram(engine.linkage()), "needs engine.persistence"),
        (lambda engine: plot.loop(engine.persistence(), engine.persistence().bars(0)[0]), r"bars\(1\)"),
    ],
)
def test_invalid_arguments_create_no_figure(draw, message):
    with pytest.raises(InputError, match=message):
        draw(create_engine(SQUARE, eps=2))
    assert not pyplot.get_fignums()


def test_closed_view_is_rejected():
    view = create_engine(SQUARE, eps=2).components()
    view.close()
    with pytest.raises(StateError, match="closed"):
        plot.clusters(view)


def test_figure_is_created_without_ax():
    pyplot.switch_backend("agg")
    ax = plot.clusters(create_engine(SQUARE, eps=2).components())
    assert ax.figure is pyplot.gcf()
    pyplot.close(ax.figure)


def test_package_import_loads_no_optional_dependency():
    code = "import sys, incluster; print({'matplotlib', 'sklearn'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
