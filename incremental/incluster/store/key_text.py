"""Keys as distinct strings, for file formats whose identifiers are text."""

import json
import re
from uuid import UUID

from incluster.store.keys import Key

_INTEGER = re.compile("-?[0-9]+")


def format_distinct_keys(keys: list[Key], forbidden_character: re.Pattern[str]) -> list[str]:
    """Return `str` of each key, or its JSON if it has a `forbidden_character` or could be read as another key."""
    string_keys = [key for key in keys if isinstance(key, str)]
    has_integer_keys = any(isinstance(key, int) for key in keys)
    quoted_keys = {
        key for key in string_keys if forbidden_character.search(key) or (has_integer_keys and _INTEGER.fullmatch(key))
    }
    quoted_keys |= {str(key) for key in keys if isinstance(key, UUID)}.intersection(string_keys)
    if quoted_keys:
        quoted_keys |= {key for key in string_keys if key.startswith('"')}
    return [json.dumps(key) if key in quoted_keys else str(key) for key in keys]
