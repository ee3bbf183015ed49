"""The README's figure: four views of one engine. Saves overview.png."""

import numpy as np
from matplotlib.figure import Figure

import incluster
from incluster import plot

rng = np.random.default_rng(3)
angle = rng.uniform(0, 2 * np.pi, 150)
engine = incluster.Engine(eps=0.3)
engine.insert_many(np.column_stack([np.cos(angle), np.sin(angle)]) + rng.normal(0, 0.07, (150, 2)))
engine.insert_many(rng.normal((2.1, 0.9), 0.22, (45, 2)))
engine.insert_many(rng.normal((2.0, -0.8), 0.17, (30, 2)))

figure = Figure(figsize=(12, 2.9), layout="constrained")
axes = figure.subplots(1, 4)
plot.clusters(engine.components(), ax=axes[0]).set_title("Clusters, with stable ids")
plot.dendrogram(engine.linkage("ward"), k=5, ax=axes[1]).set_title("Dendrograms")
plot.heads(engine.farthest_first(), k=5, ax=axes[2]).set_title("Farthest-first heads")
plot.loop(engine.persistence(), ax=axes[3]).set_title("Persistent loops")
for ax in axes:
    ax.set_axis_off()
for annotation in list(axes[2].texts):
    annotation.remove()
figure.savefig("overview.png", dpi=120)
