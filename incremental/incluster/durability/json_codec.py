"""JSON encoding and validation of the keys, attributes, offsets and settings that a database stores."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from incluster.durability.tagged_values import SCALAR_TYPES, add_tags, normalize_scalar, remove_tags
from incluster.errors import FormatError, InputError
from incluster.metrics.registry import get_canonical_name
from incluster.metrics.sparse_precomputed import are_sparse_distances, serialize_distances
from incluster.settings import UPDATABLE_SETTINGS, Settings

_RESULT_SETTINGS = "eps", "metric", "metric_params", "window", "max_age", "seed"
"""The settings that affect results, which opening a file must not change."""
_TAGGED_FIELD = "tagged"
"""The only field of a row that has tags. A plain row is a list, or an object whose field names are never a user's."""

_encoder = json.JSONEncoder(separators=(",", ":"), check_circular=False, ensure_ascii=False)


def encode_json(value: Any) -> bytes:
    try:
        try:
            text = _encoder.encode(value)
        except TypeError:  # A date or a UUID; or in the backup of an in-memory engine, a NumPy scalar.
            text = _encoder.encode({_TAGGED_FIELD: add_tags(value)})
    except ValueError as error:  # An integer exceeds Python's digit limit. A storage error rolls the commit back.
        raise FormatError(f"a key, attribute or offset cannot be stored as JSON: {error}") from None
    return text.encode("utf-8", "surrogatepass")  # As `json.loads` reads it.


def decode_json(body: bytes) -> Any:
    return decode_json_rows([body])[0]


def decode_json_rows(bodies: list[bytes]) -> list[Any]:
    rows = json.loads(b"[%b]" % b",".join(bodies))
    return [remove_tags(row[_TAGGED_FIELD]) if type(row) is dict and _TAGGED_FIELD in row else row for row in rows]


def copy_json_value(value: Any) -> Any:
    """Return a deep copy of `value`. Raise `InputError` unless `encode_json` preserves it."""
    if type(value) in SCALAR_TYPES:
        return value
    if type(value) is dict and {*map(type, value)} == {str} and {*map(type, value.values())} <= SCALAR_TYPES:
        return value.copy()
    if isinstance(value, list):
        return [copy_json_value(item) for item in value]
    if isinstance(value, Mapping):
        for name in value:
            if not isinstance(name, str):
                raise InputError(f"a durable engine stores JSON, whose object keys must be strings, not {name!r}")
        return {str.__str__(name): copy_json_value(item) for name, item in value.items()}
    return normalize_scalar(value)


def serialize_settings(settings: Settings) -> dict[str, Any]:
    if not isinstance(settings.metric, str):
        raise InputError("a durable engine cannot store a function, so metric must be a name")
    metric_params = {
        name: serialize_distances(value) if are_sparse_distances(value) else np.asarray(value).tolist()
        for name, value in (settings.metric_params or {}).items()
    }
    stored = {name: getattr(settings, name) for name in (*_RESULT_SETTINGS, "max_edges", "max_clock_skew")}
    return {**stored, "metric": get_canonical_name(settings.metric), "metric_params": copy_json_value(metric_params)}


def require_stored_settings(path: Path, stored: dict[str, Any], overrides: Mapping[str, Any]) -> None:
    """Raise `InputError` if `overrides` differs from `stored` in a setting that affects results."""
    requested = serialize_settings(Settings(**{"threads": None, **stored, **overrides}))
    for name in _RESULT_SETTINGS:
        if requested[name] != stored[name]:
            difference = f"{name}={stored[name]!r}, not {requested[name]!r}"
            raise InputError(
                f"{path} was made with {'other metric_params' if name == 'metric_params' else difference}; "
                "leave a setting out to use the file's",
                advice=f"update_settings({name}=...) can then change it" if name in UPDATABLE_SETTINGS else None,
            )
