"""Records the results of R's `cluster::diana` on seeded inputs. To regenerate `r_results.json`, run this file.

That requires `Rscript` and its cluster package. The tests need only the JSON.
"""

import json
import subprocess
from pathlib import Path

import numpy as np

R_SCRIPT = """
tree <- cluster::diana(as.matrix(read.table(file("stdin"))), metric = commandArgs(TRUE)[1])
for (values in list(tree$dc, tree$order - 1, tree$height)) writeLines(paste(values, collapse = " "))
"""


def generate_cases():
    rng = np.random.default_rng(7)
    yield "plane", "euclidean", rng.random((30, 2))
    yield "blocks", "manhattan", rng.normal(size=(25, 5))
    yield "duplicates", "euclidean", rng.normal(size=(12, 3))[rng.integers(12, size=35)]
    yield "outliers", "euclidean", rng.normal(size=(25, 8)) * rng.lognormal(size=(25, 1))


def run_r_diana(name, metric, points):
    points = points.round(4).tolist()
    stdin_text = "".join(" ".join(map(repr, point)) + "\n" for point in points)
    lines = subprocess.check_output(["Rscript", "-e", R_SCRIPT, metric], input=stdin_text, text=True).splitlines()
    (coefficient,), order, heights = ([json.loads(token) for token in line.split()] for line in lines)
    return {"name": name, "metric": metric, "points": points, "dc": coefficient, "order": order, "heights": heights}


if __name__ == "__main__":
    results = ",\n".join(json.dumps(run_r_diana(*case)) for case in generate_cases())
    Path(__file__).with_suffix(".json").write_text(f"[\n{results}\n]\n")
