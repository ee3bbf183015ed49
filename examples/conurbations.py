"""Insert the world's cities, largest first, and report each component of 25 or more, with `eps` at 50 km."""

import csv
from pathlib import Path

import incluster

engine = incluster.Engine(eps=50, metric="haversine")
components = engine.components()


def report_conurbation(event):
    if isinstance(event, incluster.Born):
        members = components.members(event.id)
        largest_city = next(city for city in engine if city in members)
        print(f"After {len(engine):,} cities, {len(members)} form a conurbation around {largest_city}")


components.subscribe(report_conurbation, min_size=25)
with Path(__file__).with_name("cities.csv").open(encoding="utf-8") as file:
    for row in csv.DictReader(file):
        engine.insert((float(row["latitude"]), float(row["longitude"])), key=row["city"])
engine.verify()
