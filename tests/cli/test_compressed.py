import io
import zipfile
from compression import bz2, gzip, lzma, zstd
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from incluster import Engine


def create_zip(content, names=("data/p.csv", "__MACOSX/data/._p.csv")):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.mkdir("data")
        for name in names:
            archive.writestr(name, content)
    return buffer.getvalue()


COMPRESSORS = {"gz": gzip.compress, "bz2": bz2.compress, "xz": lzma.compress, "zst": zstd.compress, "zip": create_zip}
EACH_FORMAT = pytest.mark.parametrize(("suffix", "compress"), COMPRESSORS.items())
TABLE = b"x,y\n0,0\n1,0\n5,5\n"


@EACH_FORMAT
def test_database_resumes_from_compressed_file(cli, suffix, compress):
    Path("p.csv").write_bytes(TABLE)
    assert cli("run p.csv --eps 2 --db p.db").labels == [0, 0, 1]
    Path(f"p.csv.{suffix.upper()}").write_bytes(compress(TABLE + b"5,6\n"))
    for ingested_count in 3, 4:
        result = cli(f"run p.csv.{suffix.upper()} --db p.db")
        assert result.labels == [0, 0, 1, 1]
        assert f"skipping {ingested_count} rows" in result.err


@EACH_FORMAT
def test_truncated_or_mislabeled_file_is_rejected(cli, suffix, compress):
    content = compress(TABLE * 20)
    Path(f"truncated.csv.{suffix}").write_bytes(content[:-12])
    Path(f"plain.csv.{suffix}").write_bytes(TABLE)
    Path("compressed.csv").write_bytes(content)
    for result, message in (
        (cli(f"run truncated.csv.{suffix} --eps 1"), "is not readable as zip" if suffix == "zip" else "is truncated"),
        (cli(f"run plain.csv.{suffix} --eps 1"), "which its suffix names"),
        (cli(f"run absent.csv.{suffix} --eps 1"), "No such file"),
        (cli("run compressed.csv --eps 1"), f"ends in .{suffix}"),
        (cli("run - --eps 1", pipe=[content]), f"ends in .{suffix}"),
    ):
        assert (result.status, result.out) == (1, "")
        assert message in result.err


def test_row_is_not_committed_before_checksum(cli):
    cli("run - --eps 2 --db p.db", pipe=["x,y\n7,7\n"])
    Path("p.csv.gz").write_bytes(gzip.compress(TABLE + b"5,6\n" * 300, 0).replace(b"5,5", b"5,9"))
    assert "CRC check failed" in cli("run p.csv.gz --db p.db --batch 1").err
    with Engine.open("p.db") as engine:
        assert len(engine) == 1


def test_inner_suffix_selects_reader(cli):
    points = np.array([[0, 0], [1, 0], [5, 5]])
    np.save("p.npy", points)
    pd.DataFrame(points, columns=["x", "y"]).to_parquet("p.parquet")
    Path("p.jsonl").write_text("[0,0]\n[1,0]\n[5,5]\n")
    for name in "p.npy", "p.parquet", "p.jsonl":
        Path(f"{name}.gz").write_bytes(gzip.compress(Path(name).read_bytes()))
        Path("p.zip").write_bytes(create_zip(Path(name).read_bytes(), [name]))
        assert cli(f"run {name}.gz --eps 2").labels == cli("run p.zip --eps 2").labels == [0, 0, 1]
    Path("m.txt.xz").write_bytes(lzma.compress(b"0,1,7\n1,0,6\n7,6,0\n"))
    assert cli("run m.txt.xz --metric precomputed --eps 2").labels == [0, 0, 1]


def test_archive_of_several_files_is_rejected(cli):
    Path("p.zip").write_bytes(create_zip(TABLE, ["a.csv", "b.csv"]))
    Path("p.tar.gz").write_bytes(gzip.compress(TABLE))
    assert "holds 2 files" in cli("run p.zip --eps 1").err
    assert "is an archive" in cli("run p.tar.gz --eps 1").err
