import json

import numpy as np
import pandas as pd
import pytest

from incluster import Engine

HASHES = [2**64 - 1, 2**64 - 2, 2**64 - 16, 2**63 + 1, 1, 6]


def write_hashes(path, hashes):
    if path.suffix == ".npy":
        np.save(path, np.array(hashes, np.uint64))
    elif path.suffix == ".parquet":
        pd.DataFrame({"hash": np.array(hashes, np.uint64)}).to_parquet(path)
    elif path.suffix == ".jsonl":
        path.write_text("".join(json.dumps({"hash": value}) + "\n" for value in hashes))
    else:
        path.write_text("".join(f"{value}\n" for value in ["hash", *hashes]))


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl", "a.npy", "a.parquet"])
def test_64_bit_hashes_are_read_exactly(cli, tmp_path, name):
    write_hashes(tmp_path / name, HASHES)
    assert cli(f"run {name} --metric bit_hamming --eps 2 --db a.db").labels == [0, 0, 1, 2, 2, 3]
    with Engine.open(tmp_path / "a.db") as engine:
        assert engine.points().ravel().tolist() == HASHES
    write_hashes(tmp_path / name, [HASHES[0] - 4, *HASHES[1:], 7])
    assert cli(f"run {name} --db a.db").status != 0


@pytest.mark.parametrize(("value", "message"), [(-(2**60) - 1, "unsigned"), (1.5, "integers"), (2**64, "65 bits")])
def test_invalid_hash_is_reported_with_its_line(cli, tmp_path, value, message):
    write_hashes(tmp_path / "a.csv", [2**64 - 1, value])
    result = cli("run a.csv --metric bit_hamming --eps 2")
    assert "line 3" in result.err
    assert message in result.err
