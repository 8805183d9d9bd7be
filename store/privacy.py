"""Keeps absolute paths and credentials out of a run from the moment that it is written."""

import os
import re
from collections.abc import Mapping
from importlib.metadata import version
from platform import python_version
from typing import Any

import msgspec
import numpy as np

from .errors import InputError
from .schema import Provenance

_ABSOLUTE = re.compile(r"/|~[\w.-]*/|\\\\|[A-Za-z]:[\\/]|[a-z][a-z0-9+]*://")
_SECRET = re.compile(
    r"secret|passw|credential|(api|access|private)[_-]?key|(^|auth|access|api|hub|hf)[_-]?token$", re.I
)


def without_location(text: str) -> str:
    """`text` as it is or, if it is an absolute path or an address, only its last part."""
    if not _ABSOLUTE.match(text):
        return text
    return re.split(r"[\\/@]", re.sub(r"[?#].*", "", text).rstrip("/\\") if "://" in text else text.rstrip("/\\"))[-1]


def relative_ids(ids: list[str]) -> list[str]:
    """Sample ids, with absolute paths cut to what tells them apart."""
    if not all(map(_ABSOLUTE.match, ids)):
        return [without_location(text) for text in ids]
    shared = os.path.commonprefix(ids)  # noqa: RUF071 (the ids may be paths of any system, or addresses)
    cut = max(shared.rfind("/"), shared.rfind("\\")) + 1
    return [text[cut:] for text in ids]


def opaque_ids(ids: np.ndarray) -> np.ndarray:
    """Samples numbered in order of appearance, so that the tokens of one sample still share an id."""
    _, first, number = np.unique(ids, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first))[number].astype(np.int64)


def _setting(value: Any) -> Any:
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list | tuple):
        return [item if type(item) in (int, float) else without_location(str(item)) for item in value]
    if value is None or isinstance(value, bool | int | float):
        return value
    # The text of any other object may hold anything at all.
    return without_location(os.fspath(value)) if isinstance(value, str | os.PathLike) else type(value).__name__


def _settings(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in values.items():
        if isinstance(value, Mapping):
            flat |= _settings(value, f"{prefix}{name}.")
        elif not _SECRET.search(str(name)):
            flat[f"{prefix}{name}"] = _setting(value)
    return flat


def clean_provenance(provenance: Provenance | Mapping[str, Any] | None) -> Provenance:
    fields = msgspec.structs.asdict(provenance) if isinstance(provenance, Provenance) else dict(provenance or {})
    if unknown := fields.keys() - Provenance.__struct_fields__:
        raise InputError(f"Provenance has no field {min(unknown)!r}: put your own values under 'settings'.")
    fields = {
        name: _settings(value) if isinstance(value, Mapping) else _setting(value) for name, value in fields.items()
    }
    fields["versions"] = {
        "penult": version("penult"),
        "python": python_version(),
        **fields.get("versions", {}),
    }
    try:
        # Through JSON, so that it equals what a reader will see.
        return msgspec.json.decode(msgspec.json.encode(fields), type=Provenance)
    except msgspec.ValidationError as error:
        raise InputError(f"Provenance cannot hold this: {error}.") from None
