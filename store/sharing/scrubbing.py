"""Keeps absolute paths and credentials out of a run from the moment that it is written."""

import json
import os
import re
from collections.abc import Mapping
from importlib.metadata import version
from platform import python_version
from typing import Any

import msgspec

from ...common.errors import InputError
from ..format.schema import Provenance

_ROOT = r"~[\w.-]*/|\\\\|[A-Za-z]:[\\/]|[a-z][a-z0-9+]*://|(?:\.\.[\\/])+(?:home|Users)[\\/]"
_ABSOLUTE = re.compile(f"/|{_ROOT}")
_ABSOLUTE_IN_TEXT = re.compile(rf"""(?<![^\s=:,;"'(\[])(?:/[^\s/]+/|{_ROOT})[^\s"',;)\]]*""")
_HOME = re.compile(r"^(.*?[\\/])??((home|Users)[\\/][^\\/]+|~[\w.-]*)([\\/]|$)")
# A tokenizer's special tokens are no secret, and neither are counts such as max_tokens or loss_per_token.
_SECRET = (
    r"secret|passw|passphrase|credential|authorization|cookie|signature|webhook"
    r"|(api|access|private|account|license|wandb|ssh|auth)[_.-]?key"
    r"|(?<!pad_)(?<!eos_)(?<!bos_)(?<!unk_)(?<!cls_)(?<!sep_)(?<!mask_)(?<!per_)(?<!next_)(?<!class_)token(?![a-z_])"
)
_PRIVATE_NAME = re.compile(rf"{_SECRET}|(^|[_./-])(user_?name|user|login|author|owner|entity|e?mail|host_?name)$", re.I)
_SECRET_IN_TEXT = re.compile(
    rf"(?i:(?:{_SECRET})\w{{0,20}}[=:] ?(?:bearer )?|--[\w-]{{0,40}}(?:{_SECRET})[\w-]{{0,20}} |\bbearer )[^\s&]+"
    r"|\b(hf_|gh[pousr]_|sk-|xox[abp]-)[\w-]{20,}|\bA[KS]IA[A-Z0-9]{16}\b"
)
_SIGNED_PARAMETER = re.compile(rf"{_SECRET}|^(sig|key|policy|expires|x-amz-.*|x-goog-.*)$", re.I)


def without_location(text: str) -> str:
    """`text` as it is or, if it is an absolute path or an address, only its last part."""
    if not _ABSOLUTE.match(text):
        return text
    path = re.sub(r"[?#].*", "", text) if "://" in text else text
    return re.split(r"[\\/@]", _HOME.sub("", path).rstrip("/\\"))[-1] or "~"


def _without_secrets(text: str) -> str:
    """Free text, such as a command line, without the places and the credentials that can be told by their form."""
    # A path that starts the text may hold spaces, unless options follow it.
    text = text if " -" in text else without_location(text)
    return _SECRET_IN_TEXT.sub("...", _ABSOLUTE_IN_TEXT.sub(lambda found: without_location(found[0]), text))


def _unsigned(address: str) -> str:
    """Without its login and signature. The rest of a query may be all that tells two samples apart."""
    if "://" not in address:
        return address
    place, _, query = re.sub(r"://[^/]*@", "://", address, count=1).partition("?")
    kept = "&".join(pair for pair in query.split("&") if not _SIGNED_PARAMETER.search(pair.partition("=")[0]))
    return f"{place}?{kept}" if kept else place


def without_shared_folder(paths: list[str]) -> list[str]:
    shared = os.path.commonprefix(paths)  # noqa: RUF071 (they may be paths of any system, or addresses)
    cut = max(shared.rfind("/"), shared.rfind("\\")) + 1
    return [path[cut:] for path in paths]


def relative_ids(ids: list[str]) -> list[str]:
    """Sample ids, with absolute paths cut to what tells them apart."""
    if not all(map(_ABSOLUTE.match, ids)):
        return [without_location(text) for text in ids]
    ids = [_unsigned(text) for text in ids]
    relative = without_shared_folder(ids)
    # In the home folders of several users, the names are among what tells the samples apart.
    homes: dict[str, str] = {}
    for number, (whole, short) in enumerate(zip(ids, relative, strict=True)):
        if (home := _HOME.match(whole)) and home.end() > len(whole) - len(short):
            relative[number] = homes.setdefault(home[0], f"~{len(homes) + 1}/") + whole[home.end() :]
    return relative


def _setting(value: Any) -> Any:
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list | tuple):
        items = (json.dumps(_settings(item)) if isinstance(item, Mapping) else _setting(item) for item in value)
        return [item if type(item) in (int, float) else str(item) for item in items]
    if value is None or isinstance(value, bool | int | float):
        return value
    # The text of any other object may hold anything at all.
    return _without_secrets(os.fsdecode(value)) if isinstance(value, str | os.PathLike) else type(value).__name__


def _settings(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in values.items():
        if _PRIVATE_NAME.search(str(name)):
            continue
        key = prefix + _ABSOLUTE_IN_TEXT.sub(lambda found: without_location(found[0]), str(name))
        flat |= _settings(value, f"{key}.") if isinstance(value, Mapping) else {key: _setting(value)}
    return flat


def clean_provenance(provenance: Provenance | Mapping[str, Any] | None) -> Provenance:
    """Internal: as it is stored, with settings flattened, and without absolute paths and credentials."""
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
