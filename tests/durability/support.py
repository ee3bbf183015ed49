"""A deterministic sequence of writes of every kind, and a summary of the state that must persist across restarts."""

from contextlib import suppress

import numpy as np

VIEW_FACTORIES = {
    "components": lambda engine: engine.components(),
    "complete components": lambda engine: engine.components("complete"),
    "dbscan": lambda engine: engine.dbscan(3),
    "hdbscan": lambda engine: engine.hdbscan(3),
    "single": lambda engine: engine.linkage("single").track_clusters(k=3),
    "average": lambda engine: engine.linkage("average").track_clusters(height=2),
    "ward": lambda engine: engine.linkage("ward").track_clusters(k=4),
    "diana": lambda engine: engine.diana().track_clusters(k=3),
    "dasgupta": lambda engine: engine.dasgupta().track_clusters(k=4),
    "farthest first": lambda engine: engine.farthest_first().track_clusters(k=3),
    "kmeans": lambda engine: engine.kmeans(3).track_clusters(),
}
"""One clustering of each kind."""


def apply_random_write(engine, step):
    """Make at most one commit, which depends only on `step` and the engine's state.

    The commit either sets the offset to `step` or does not set it.
    """
    rng, keys = np.random.default_rng(step), engine.keys()
    point, time = rng.integers(30, size=2) + (0.1 if step > 400 else 0), step - int(rng.integers(5))
    operation = rng.integers(20)
    if step % 23 == 11:
        engine.update_settings(eps=rng.choice([1.1, 2.1, 3.1]), max_edges=10**6 + step)
    elif step % 23 == 22:
        batch_keys, on_conflict = [*keys[:2], *keys[-2:], "name 0", "name 1", "name 0"], ["skip", "replace"][step % 2]
        points, times = rng.integers(30, size=(len(batch_keys), 2)), [time] * len(batch_keys)
        engine.insert_many(points, batch_keys, times=times, on_conflict=on_conflict)
    elif operation < 7 or not keys:
        engine.insert(point, time=time, attrs={"step": step} if operation == 0 else None)
    elif operation < 10:
        attrs = {"tags": ["a", step]} if operation == 7 else {}
        engine.upsert(point, f"name {rng.integers(20)}", time=time, attrs=attrs)
    elif operation < 11:
        engine.upsert(point, keys[rng.integers(len(keys))], time=time)
    elif operation < 15:
        engine.remove(keys[rng.integers(len(keys))])
    elif operation < 16:
        point_count = int(rng.integers(400 if step % 5 == 0 else 20))
        engine.insert_many(rng.integers(30, size=(point_count, 2)), times=[time] * point_count)
    elif operation < 17:
        engine.remove_many(keys[rng.integers(len(keys)) :: rng.integers(1, 4)])
    else:
        with suppress(ZeroDivisionError), engine.transaction(offset=step):
            engine.remove(engine.insert(point + 1, f"temporary {step}", time=step))
            engine.upsert(point, keys[0], time=step)
            if operation == 19:
                raise ZeroDivisionError


def get_persistent_state(engine):
    """Return the state of `engine` that a database file must preserve, in a form that can be compared."""
    keys, stats = engine.keys(), engine.stats()
    views = [engine.components(name) for name in ("single", "complete") if f"components({name!r})" in stats["views"]]
    return {
        "keys": keys,
        "points": engine.points().tolist(),
        "settings": stats["settings"],
        "times": list(map(engine.get_time, keys)),
        "metadata": [engine.store.metadata.by_code.get(engine.store.key_encoder.find_code(key)) for key in keys],
        "counters": (engine.offset, engine._writer.next_key, engine._writer.latest_time, stats["edges"]),
        "views": [(view.labels().tolist(), view.events(), view.state.ids.next_id) for view in views],
    }
