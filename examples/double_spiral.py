"""Only single linkage separates the arms of a double spiral, and a few noise points merge them. Saves spirals.png."""

import numpy as np
from matplotlib.figure import Figure

import incluster
from incluster import plot

METHODS = "single", "complete", "average", "weighted", "ward", "ward.D", "centroid", "median"

angle = np.sqrt(np.linspace(2, 120, 300))
arm = angle[:, None] * np.column_stack([np.cos(angle), np.sin(angle)])
points = np.vstack([arm, -arm]) + np.random.default_rng(0).normal(0, 0.1, (600, 2))
in_first_arm = np.arange(600) < 300


def report_agreement(name, tree):
    agreement = np.mean(tree.labels(k=2)[:600] == in_first_arm)
    print(f"{name}: {max(agreement, 1 - agreement):.0%} of the points are with their own arm")


engine = incluster.Engine()
engine.insert_many(points)
figure = Figure(figsize=(12, 6), layout="constrained")
for method, ax in zip(METHODS, figure.subplots(2, 4).flat, strict=True):
    report_agreement(method, engine.linkage(method))
    plot.clusters(engine.linkage(method), k=2, top=0, ax=ax).set_title(method)
    ax.set_axis_off()
figure.savefig("spirals.png")

bridge = engine.insert_many(np.linspace(points[-1], 0.7 * points[-1], 20))  # A line to the other arm.
report_agreement("single, with a bridge", engine.linkage("single"))
engine.remove_many(bridge)
report_agreement("single, without it again", engine.linkage("single"))
