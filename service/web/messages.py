"""What passes between the server and its worker processes."""

from dataclasses import dataclass
from typing import Any

import msgspec


@dataclass(frozen=True)
class Query:
    view: str
    runs: dict[str, str]  # addresses, by name
    options: dict[str, Any]
    scratch: str  # a folder for answers that are too large to hold in memory


@dataclass(frozen=True)
class Answer:
    body: bytes = b""
    media_type: str = "application/json"
    status: int = 200
    filename: str | None = None  # to save it under
    path: str | None = None  # a file that holds the body
    size: int = 0  # of that file

    @classmethod
    def failure(cls, status: int, detail: str) -> "Answer":
        return cls(msgspec.json.encode({"detail": detail}), status=status)
