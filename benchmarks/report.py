"""Writing measured rows into docs/performance.md, and the headline ones into the README."""

import os
import platform
import re
from importlib.metadata import version
from pathlib import Path

from benchmarks.harness import HEADER

ROOT = Path(__file__).parents[1]
PERFORMANCE_PAGE, README = ROOT / "docs" / "performance.md", ROOT / "README.md"
_GENERATED_SECTION = re.compile(r"(?<=<!-- measured -->\n).*?(?=<!-- end -->)", re.S)
_SOAK_SECTION = re.compile(r"(?<=<!-- soak -->\n).*?(?=<!-- end -->)", re.S)

UNTARGETED_JOB_PATTERNS = {
    "centers": "U3 1k|(update|bulk), (GEO|B16) 100k|update, U2 sorted",
    "cli": "text keys",
    "components": "U2 1k|GEO|sorted|walk|grid",
    "density": "10k",
    "diana": "(E384|outliers) 5k",
    "embeddings": ".",
    "hdbscan": ".",
    "hot_spots": ".",
    "kmeans": "^10-means, (update, (U2 1k|GEO|walk)|bulk, (U2 100k|B16|MNIST))|200-means, update, B16",
    "linkage": "bulk, .* 1k|update, U2 1k|ward linkage, update, (U2 sorted|walk|grid)",
    "patches": ".",
    "persistence": "(U2|walk|grid) 10k",
    "products": ".",
    "queries": "(Cypher|graph,|parquet).*100k|Dask.*U2 1M",
    "river": ".",
    "single": "U2 1k|sorted|grid|copies|bulk, U2 1M",
    "sklearn": "fit, ward, U2 1k|predict.*U2 20k",
    "sparse": ".",
    "storage": "commit, (U2 1k|B16)|power|reopen, U2 1M$",
    "together": "U2|B16",
    "topics": "600-word|drawn|one more",
    "two_threads": ".",
}
"""By suite, the jobs that are published without a target: other sizes and inputs, and ratios below 1."""
HEADLINES = {
    ("components", "insert, U2 100k"): "Insert a point and get its cluster id, 2-d",
    ("products", "insert, TEXT 20k"): "The same for 20,000 real sentence embeddings",
    ("hdbscan", "HDBSCAN, insert, GEO 100k"): "Update HDBSCAN, real places",
    ("hdbscan", "HDBSCAN, insert, TEXT 10k"): "The same for 10,000 real embeddings",
    ("density", "DBSCAN, insert, U2 100k"): "Update DBSCAN, 2-d",
    ("single", "single, insert, U2 100k"): "Update the single-linkage dendrogram, 2-d",
    ("linkage", "ward linkage, update, U2 20k"): "Update Ward's dendrogram, 20,000 points in 2-d",
    (
        "embeddings",
        "average linkage, tracked cut, window step, TEXT 10k",
    ): "Track topics in 10,000 real embeddings",
    ("persistence", "H1, insert, torus 10k"): "Update the H1 diagram, 10,000 points in 3-d",
    ("components", "bulk, U2 100k"): "Components in bulk, 2-d",
    ("single", "single, bulk, B16 100k"): "Single linkage in bulk, 16-d",
    ("linkage", "average linkage, bulk, U2 20k"): "Average linkage in bulk, 20,000 points in 2-d",
}
"""The title of each of the README's rows, by suite and job."""


def is_published(suite, job):
    pattern = UNTARGETED_JOB_PATTERNS.get(suite)
    return job.target is not None or bool(pattern and re.search(pattern, job.name))


def describe_machine(threads):
    from cpuinfo import get_cpu_info

    libraries = ", ".join(f"{name} {version(name)}" for name in ("Numba", "NumPy", "SciPy"))
    hardware = f"{get_cpu_info()['brand_raw']} with {os.cpu_count()} cores"
    return f"Measured on {threads} thread(s) of an {hardware}; Python {platform.python_version()}, {libraries}."


def write_results(suites, rows_by_key, machine_description):
    """Merge `rows_by_key`, which is keyed on (suite, job, peer), with the published rows.

    A suite's rows come from one machine, so those from another are dropped. `suites` maps each name to its module.
    """
    published_machines, published_rows = _read_published_rows()
    machines = published_machines | {suite: machine_description for suite, _, _ in rows_by_key}
    rows_by_key = {
        key: row for key, row in published_rows.items() if machines[key[0]] == published_machines[key[0]]
    } | rows_by_key
    rows_by_suite = {}
    for name, suite in suites.items():
        published_keys = [(name, job.name, job.peer) for job in suite.list_jobs() if is_published(name, job)]
        if rows := [rows_by_key[key] for key in published_keys if key in rows_by_key]:
            rows_by_suite[name] = rows
    headline_table = _format_headline_table(rows_by_suite)
    sections = [
        f"## Headlines\n\n{headline_table}",
        f"## Targets missed\n\n{_list_rows_with_status(rows_by_suite, 'missed')}",
        f"## Where we lose\n\n{_list_rows_with_status(rows_by_suite, 'behind')}",
        "## All figures",
        *(
            "\n".join([f"### {name}\n", suites[name].__doc__.strip(), machines[name], "", HEADER, *rows])
            for name, rows in rows_by_suite.items()
        ),
    ]
    _replace_generated_section(PERFORMANCE_PAGE, "\n\n".join(sections))
    _replace_generated_section(README, headline_table)


def write_soak_table(table, machine_description):
    _replace_generated_section(PERFORMANCE_PAGE, f"{machine_description}\n\n{table}", _SOAK_SECTION)


def _format_headline_table(rows_by_suite):
    cells_by_job = {
        (name, cells[0]): cells for name, rows in rows_by_suite.items() for cells in map(_split_cells, rows)
    }
    lines = ["| Job | incluster | Against | Ratio |", "|---|--:|---|--:|"]
    for key, title in HEADLINES.items():
        if key in cells_by_job:
            _, measured, _, peer, _, ratio, _ = cells_by_job[key]
            lines.append(f"| {title} | {measured} | {peer} | {ratio} |")
    return "\n".join(lines)


def _list_rows_with_status(rows_by_suite, status):
    lines = []
    for name, rows in rows_by_suite.items():
        if job_names := [cells[0] for cells in map(_split_cells, rows) if status in cells[-1]]:
            lines.append(f"- [{name}](#{name}): {'; '.join(dict.fromkeys(job_names))}")
    return "\n".join(lines) or "None."


def _read_published_rows():
    """Return each suite's machine, and the rows by suite, job and peer."""
    machines, rows_by_key = {}, {}
    for section in _GENERATED_SECTION.search(PERFORMANCE_PAGE.read_text("utf-8"))[0].split("### "):
        if machine := re.search(r"^Measured on .*", section, re.M):
            machines[suite := section.split()[0]] = machine[0]
            for row in re.findall(r"^\| .*", section, re.M):
                rows_by_key[suite, _split_cells(row)[0], _split_cells(row)[3]] = row
    return machines, rows_by_key


def _split_cells(row):
    return [cell.strip() for cell in row.split("|")[1:-1]]


def _replace_generated_section(page, text, section=_GENERATED_SECTION):
    page.write_text(section.sub(lambda _: text + "\n", page.read_text("utf-8"), count=1), "utf-8")
