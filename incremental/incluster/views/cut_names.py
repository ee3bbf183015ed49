"""The name of a tracked cut's column in queries and exports."""

import hashlib
import re
from inspect import signature
from typing import Any

from incluster.views.registry import get_view_class


def format_column_name(view_name: str, arguments: tuple[Any, ...], k: int | None, height: float | None) -> str:
    """Return an identifier that is unique to the cut, also ignoring case: `average_k8`, `diana_h0_5_split_mean`."""
    parameters = signature(get_view_class(view_name).validate_arguments).parameters
    options = {
        name: value
        for (name, parameter), value in zip(parameters.items(), arguments, strict=False)
        if value not in ((), parameter.default)
    }
    method = options.pop("method", "single") if view_name == "linkage" else view_name
    k = options.pop("k", k)
    if view_name == "farthest_first" and options == {"max_k": k}:  # The command line's `--method heads`.
        method, options = "heads", {}
    cut = f"h{format_value(height)}" if k is None else f"k{k}"
    return "_".join([format_value(method), cut, *(f"{name}_{format_value(value)}" for name, value in options.items())])


def format_value(value: Any) -> str:
    if isinstance(value, tuple):  # Keys can be any text, which an identifier cannot distinguish.
        return hashlib.sha256(ascii(value).encode()).hexdigest()[:8]
    return re.sub(r"\W", "_", str(value).removesuffix(".0").replace("+", "")).lower()
