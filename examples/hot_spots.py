"""Alert while 20 or more of the last half hour's ride requests form one component, with `eps` at 150 m.

The service stops partway through the log. It then resumes from its database, with the same cluster ids.
"""

from datetime import datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import incluster

START_TIME = datetime(2026, 6, 5, 20, 0)
rng = np.random.default_rng(0)


def generate_requests(count, center, scale, start_minute, end_minute):
    """Return `count` synthetic (time, (latitude, longitude)) pairs, normally distributed around `center`."""
    minutes, locations = rng.uniform(start_minute, end_minute, count), rng.normal(center, scale, (count, 2))
    times = [START_TIME + timedelta(minutes=minute) for minute in minutes]
    return list(zip(times, map(tuple, locations), strict=True))


city_requests = generate_requests(600, (51.51, -0.12), 0.05, 0, 180)
stadium_requests = generate_requests(120, (51.556, -0.280), 0.0005, 50, 80)
REQUEST_LOG = sorted(city_requests + stadium_requests)


def run_service(path, end_offset):
    with incluster.Engine.open(path, eps=0.15, metric="haversine", max_age=timedelta(minutes=30)) as engine:
        hot_spots = engine.components()

        def print_alert(event):
            if isinstance(event, incluster.Born):
                latitude, longitude = np.mean([engine[key] for key in hot_spots.members(event.id)], axis=0)
                print(f"{time:%H:%M} hot spot {event.id} at {latitude:.3f}, {longitude:.3f}")
            elif isinstance(event, incluster.Died):
                print(f"{time:%H:%M} hot spot {event.id} is over")

        hot_spots.subscribe(print_alert, min_size=20)
        print(f"Starting at request {engine.offset or 0}, with {len(engine)} live")
        for offset in range(engine.offset or 0, end_offset):
            time, location = REQUEST_LOG[offset]
            with engine.transaction(offset=offset + 1):  # The point and the offset commit together.
                engine.insert(location, time=time)
        engine.verify()


with TemporaryDirectory() as directory:
    run_service(Path(directory, "rides.db"), end_offset=330)
    run_service(Path(directory, "rides.db"), end_offset=len(REQUEST_LOG))
