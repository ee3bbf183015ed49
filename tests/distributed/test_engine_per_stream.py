import runpy
import subprocess
import sys
from pathlib import Path

EXAMPLE = Path(__file__).parents[2] / "examples" / "engine_per_stream.py"


def test_resumed_run_matches_uninterrupted_run(tmp_path):
    example, database_directory = runpy.run_path(str(EXAMPLE)), tmp_path / "resumed"
    database_directory.mkdir()
    for sensor in example["SENSORS"]:
        example["consume_stream"](database_directory, 300, sensor)
    uninterrupted = [example["consume_stream"](tmp_path, 800, sensor) for sensor in example["SENSORS"]]
    command = [sys.executable, EXAMPLE, database_directory, "800"]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    assert process.stdout.splitlines() == [line.replace("read 0 to 800", "read 300 to 800") for line in uninterrupted]
