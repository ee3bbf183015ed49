import pickle
import random

import numpy as np
import pytest
from river import checks, feature_extraction, metrics, preprocessing
from river.checks import common
from sklearn.metrics import adjusted_rand_score

from incluster import Born, InputError, StateError, reference
from incluster.river import StreamClusterer

METHODS = {
    "hdbscan": {},
    "dbscan": {"eps": 1.5},
    "components": {"eps": 1.5},
    "kmeans": {"k": 3},
    "average": {"height": 5},
    "ward": {"k": 3},
}
each_method = pytest.mark.parametrize("method", METHODS)


def create_blobs(count, scale=1):
    """Return pairs of a sample and its blob, as River's datasets do."""
    rng, centers = np.random.default_rng(0), np.array([[0, 0], [10, 0], [0, 10]])
    blobs = np.arange(count) % 3
    points = (centers[blobs] + rng.normal(0, 0.4, (count, 2))) * [1, scale]
    return [({"a": a, "b": b}, blob) for (a, b), blob in zip(points.tolist(), blobs.tolist(), strict=True)]


def create_documents(count):
    """Return documents on three topics. Each also has two words of its own."""
    rng = random.Random(0)
    return [
        (" ".join([*rng.sample([f"topic{i % 3}word{j}" for j in range(8)], 6), f"first{i} second{i}"]), i % 3)
        for i in range(count)
    ]


def train_model(model, dataset):
    for x, _ in dataset:
        model.learn_one(x)
    return model


def score_predictions(model, dataset):
    return adjusted_rand_score([y for _, y in dataset], [model.predict_one(x) for x, _ in dataset])


def test_passes_check_estimator():
    checks.check_estimator(StreamClusterer())


@pytest.mark.parametrize("method", ["hdbscan", "kmeans"])
@pytest.mark.parametrize(
    "check",
    [
        common.check_learn_one,
        common.check_pickling,
        common.check_shuffle_features_no_impact,
        common.check_emerging_features,
        common.check_disappearing_features,
        common.check_radically_disappearing_features,
        common.check_no_state_aliasing_with_input,
        common.check_clone_is_independent,
        common.check_bounded_memory_growth,
    ],
)
def test_passes_the_dataset_checks_that_river_omits_for_clusterers(check, method):
    random.seed(0)
    dataset = [(x | {"c": 1, "d": x["a"] / 2, 5: 0.5}, y) for x, y in create_blobs(60)]
    check(StreamClusterer(method, window=50, **METHODS[method]), dataset)


@each_method
def test_predictions_are_the_stable_ids_of_the_blobs(method):
    model, dataset = StreamClusterer(method, window=120, **METHODS[method]), create_blobs(200)
    for x, _ in dataset[:150]:
        assert isinstance(model.predict_one(x), int)
        model.learn_one(x)
    ids = [model.predict_one(x) for x, _ in dataset[:3]]
    restored = pickle.loads(pickle.dumps(model))
    for copy in model, restored:
        train_model(copy, dataset[150:])
        assert [copy.predict_one(x) for x, _ in dataset[-120:]] == copy.view.labels().tolist()
        assert copy.view.labels().tolist() == [ids[y] for _, y in dataset[-120:]]
        assert copy.n_clusters == len({*ids} - {-1}) == 3
        assert copy.centers[ids[1]] == pytest.approx({"a": 10, "b": 0}, abs=0.3)
        copy.engine.verify()


@pytest.mark.parametrize("method", ["hdbscan", "dbscan", "components"])
def test_a_distant_sample_is_noise_also_in_an_unseen_feature(method):
    model = StreamClusterer(method, **METHODS[method])
    assert model.predict_one({"other": 1}) == -1
    train_model(model, create_blobs(90))
    assert model.predict_one({"a": 0, "b": 0}) == model.predict_one({}) != -1
    assert model.predict_one({"a": 100, "b": 0}) == model.predict_one({"a": 0, "b": 0, "c": 100}) == -1


@each_method
def test_a_new_feature_preserves_ids_and_events(method):
    model = train_model(StreamClusterer(method, **METHODS[method]), create_blobs(90))
    old_view, labels, events = model.view, model.view.labels().tolist(), model.view.events()
    model.learn_one({"a": 0, "b": 0, "c": 0.1})
    assert model.view.labels().tolist() == [*labels, labels[0]]
    assert model.view.events() == events
    model.engine.verify()
    with pytest.raises(StateError):
        old_view.labels()


def test_subscriptions_continue_after_new_features():
    model, events, alerts = StreamClusterer("components", eps=1), [], []
    unsubscribe = model.view.subscribe(events.append)
    model.view.subscribe(alerts.append, min_size=2)
    for name in "abc":
        model.learn_one({name: 10})
    unsubscribe()
    train_model(model, [({"d": 10}, None)] * 2)
    assert events == [Born(1, 0), Born(2, 1), Born(3, 2)]
    assert alerts == [Born(1, 3)]


@pytest.mark.parametrize(("feature_count", "point_format"), [(3, "dense"), (100, "sparse")])
def test_changing_features_give_batch_results_in_bounded_memory(feature_count, point_format, monkeypatch):
    monkeypatch.setattr("incluster.river.feature_columns._MIN_SPARSE_WIDTH", 1)
    model, rng, samples = StreamClusterer("components", eps=1.8, window=30), random.Random(0), []
    for step in range(300):
        names = [step * feature_count // 30 + rng.randrange(feature_count) for _ in range(3)]
        samples.append({f"feature {name}": rng.randint(-1, 1) for name in names} | {step: 0.1} if step % 2 else {})
        samples[-1] |= {f"feature {name}": 1 for name in names[:2]}
        model.learn_one(samples[-1])
        if step % 50 == 49:
            live_names = list({name: None for x in samples[-30:] for name in x})
            points = [[x.get(name, 0) for name in live_names] for x in samples[-30:]]
            assert adjusted_rand_score(reference.components(points, 1.8), model.view.labels()) == 1
    assert model.engine.store.point_format == point_format
    assert len(model._columns.column_by_name) <= model.engine.stats()["dimension"] < 4 * len(live_names) + 20
    assert len(model._columns.column_by_name) < len({name for x in samples for name in x}) / 2


def test_pipeline_with_a_scaler():
    dataset = create_blobs(500, scale=1000)
    model = train_model(preprocessing.StandardScaler() | StreamClusterer(window=200), dataset)
    assert score_predictions(model, dataset[:60]) == 1


@pytest.mark.parametrize("vectorizer", [feature_extraction.TFIDF, feature_extraction.BagOfWords])
def test_pipeline_with_text_features(vectorizer):
    documents, clusterer = create_documents(180), StreamClusterer(window=90, metric="cosine")
    model = train_model(vectorizer() | clusterer, [("", None), *documents[:150]])
    assert score_predictions(model, documents[150:]) == 1
    assert model.predict_one("") == model.predict_one("unrelated words") == -1
    assert clusterer.engine.store.point_format == "sparse"
    center = clusterer.centers[model.predict_one(documents[0][0])]
    assert max(center, key=center.get).startswith("topic0")


def test_centers_work_with_rivers_silhouette():
    model, silhouette = train_model(StreamClusterer("kmeans", k=3), create_blobs(30)), metrics.Silhouette()
    for x, _ in create_blobs(30):
        silhouette.update(x, model.predict_one(x), model.centers)
    assert 0 < silhouette.get() < 0.1


def test_other_metrics_need_the_same_features():
    model = StreamClusterer("components", eps=100, metric="haversine")
    model.learn_one({"lon": 120, "lat": 60}, w=2)
    assert model.predict_one({"lat": 60.5, "lon": 120}) == 0
    assert model.centers[0] == pytest.approx({"lat": 60, "lon": 120})
    assert model.engine.get_weight(0) == 2
    with pytest.raises(InputError, match=r"missing: \['lon'\]"):
        model.learn_one({"lat": 60})


@pytest.mark.parametrize(
    ("x", "message"),
    [
        ({"a": "1"}, "feature 'a'"),
        ({"new": None}, "feature 'new'"),
        ({"new": np.nan}, "feature 'new' is nan"),
        ({"new": -np.inf}, "feature 'new' is -inf"),
        ([1, 2], "not a list"),
    ],
)
def test_invalid_samples_are_refused(x, message):
    model = train_model(StreamClusterer("components", eps=1), create_blobs(3))
    for call in model.learn_one, model.predict_one:
        with pytest.raises(InputError, match=message):
            call(x)
    assert model.view.labels().tolist() == [0, 1, 2]
    assert model.centers[0].keys() == {"a", "b"}


@pytest.mark.parametrize("x", [{1: 3.0, 0: 2.0}, {"column_0": 2.0, "column_1": 3.0}])
def test_centers_keep_the_names_of_fixed_features(x):
    assert train_model(StreamClusterer("components", eps=1, metric="chebyshev"), [(x, None)]).centers == {0: x}


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"method": "optics"}, "method must be one of hdbscan"),
        ({"k": 3}, "'hdbscan' takes min_cluster_size and min_samples, not k"),
        ({"method": "kmeans"}, "'kmeans' needs k"),
        ({"method": "dbscan", "min_samples": 3}, "'dbscan' needs eps"),
        ({"method": "ward"}, "height"),
        ({"window": 0}, "window"),
    ],
)
def test_invalid_parameters_are_refused(parameters, message):
    with pytest.raises(InputError, match=message):
        StreamClusterer(**parameters)


def test_sparse_centers_have_only_their_own_features():
    samples = [{f"word {index}": 2.0} for index in range(100)]
    model = train_model(StreamClusterer("components", eps=1, window=80), [(x, None) for x in samples])
    assert model.centers == dict(enumerate(samples[20:], 20))
