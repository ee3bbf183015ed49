"""Opening an input as a stream of bytes, which is decompressed if the file's suffix names a compression format."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from pkgutil import resolve_name
from typing import IO, NamedTuple

from incluster.errors import InputError

_BLOCK_BYTES = 1 << 20


class _Compression(NamedTuple):
    """Functions and classes are given by name, so that an uncompressed input imports none."""

    name: str
    signature: bytes
    open_function: str
    error_classes: tuple[str, ...] = ()


_COMPRESSION_BY_SUFFIX = {
    ".gz": _Compression("gzip", b"\x1f\x8b", "compression.gzip:open", ("zlib:error",)),
    ".bz2": _Compression("bzip2", b"BZh", "compression.bz2:open"),
    ".xz": _Compression("xz", b"\xfd7zXZ", "compression.lzma:open", ("lzma:LZMAError",)),
    ".zst": _Compression("zstd", b"\x28\xb5\x2f\xfd", "compression.zstd:open", ("compression.zstd:ZstdError",)),
    # `zipfile` raises `RuntimeError` for an encrypted member or an unsupported method.
    ".zip": _Compression(
        "zip",
        b"PK\x03\x04",
        f"{__name__}:_open_only_member",
        ("zipfile:BadZipFile", "zlib:error", "builtins:RuntimeError"),
    ),
}


class InputFile(NamedTuple):
    """`suffix` is that of the decompressed content, in lowercase."""

    name: str
    suffix: str
    stream: IO[bytes]
    is_compressed: bool = False


@contextmanager
def open_input(file_name: str) -> Iterator[InputFile]:
    """Open a file, or standard input for "-". Errors of decompression in the `with` block become `InputError`."""
    path, name = Path(file_name), "the input" if file_name == "-" else file_name
    if compression := _COMPRESSION_BY_SUFFIX.get(path.suffix.lower()):
        with _translate_errors(compression, name), resolve_name(compression.open_function)(file_name) as stream:
            content_name = stream.name if compression.name == "zip" else path.stem
            yield InputFile(name, Path(content_name).suffix.lower(), stream, is_compressed=True)
        return
    with ExitStack() as stack:
        stream = sys.stdin.buffer if file_name == "-" else stack.enter_context(path.open("rb"))
        try:
            yield InputFile(name, path.suffix.lower(), stream)
        except UnicodeDecodeError as error:
            _reject_compressed_bytes(error.object, name)
            raise


def verify_checksums(file_name: str) -> None:
    """Read a compressed file to its end, since only the checksum there reveals that earlier bytes are corrupt."""
    with open_input(file_name) as file:
        while file.is_compressed and file.stream.read(_BLOCK_BYTES):
            pass


@contextmanager
def _translate_errors(compression: _Compression, name: str) -> Iterator[None]:
    try:
        yield
    except EOFError:
        raise InputError(f"{name} is truncated: its {compression.name} data ends early") from None
    except (OSError, *map(resolve_name, compression.error_classes)) as error:
        if getattr(error, "errno", None):
            raise
        raise InputError(f"{name} is not readable as {compression.name}, which its suffix names: {error}") from None


def _open_only_member(file_name: str) -> IO[bytes]:
    from zipfile import ZipFile

    with ZipFile(file_name) as archive:  # An open member keeps the file open.
        names = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX/")]
        if len(names) != 1:
            raise InputError(f"{file_name} holds {len(names):,} files, not one; extract the one to read")
        return archive.open(names[0])


def _reject_compressed_bytes(content: bytes, name: str) -> None:
    for suffix, compression in _COMPRESSION_BY_SUFFIX.items():
        if content.startswith(compression.signature):
            advice = f"decompress it, or give a FILE whose name ends in {suffix}"
            raise InputError(f"{name} is in {compression.name} format; {advice}") from None
