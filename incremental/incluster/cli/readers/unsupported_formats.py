"""Detection of unsupported formats, whose content could otherwise be misread as a table."""

import re

from incluster.errors import InputError

_MESSAGE_BY_SUFFIXES = {
    (".xlsx", ".xls", ".ods"): "a workbook; save the sheet as CSV",
    (".tar", ".tgz", ".7z", ".rar", ".npz"): "an archive; extract the file to read",
    (".db", ".sqlite"): "a database; give it as --db",
}
_OFF_SIGNATURE = r"(ST)?C?N?4?n?OFF\s*(\d+[ \t]+\d+|BINARY|\d+\n\d+[ \t]+\d+)"
_SIGNATURES = (
    (r"(?i:@relation)\s", "ARFF", "save the rows below @data as CSV, with the @attribute names as the header"),
    (_OFF_SIGNATURE, "OFF", "save only its vertex lines, without the faces"),
    (r"ply\s+format\s", "PLY", "save only its vertex lines, without the header and the faces"),
)


def reject_by_suffix(suffix: str, file_name: str) -> None:
    for suffixes, message in _MESSAGE_BY_SUFFIXES.items():
        if suffix in suffixes:
            raise InputError(f"{file_name} is {message}")


def reject_by_signature(sample_lines: list[str], input_name: str) -> None:
    """Raise `InputError` if `sample_lines`, without comments, start with the signature of an unsupported format."""
    lines = [line.partition("#")[0].strip() for line in sample_lines if not line.lstrip().startswith("%")]
    text = "\n".join(filter(None, lines))
    for signature, format_name, advice in _SIGNATURES:
        if re.match(signature, text):
            raise InputError(f"{input_name} is in {format_name} format, which is not supported; {advice}")
