"""What passes between the server and its worker processes."""

from dataclasses import dataclass
from typing import Any

import msgspec


@dataclass(frozen=True)
class Query:
    view: str
    runs: dict[str, str]  # addresses, by name
    options: dict[str, Any]


@dataclass(frozen=True)
class Answer:
    body: bytes = b""
    status: int = 200
    filename: str | None = None  # to save it under; an answer without one is JSON
    path: str | None = None  # a file that holds the body
    size: int = 0  # of that file
    is_partial: bool = False  # some of a run could not be read, as while it is being copied in

    @classmethod
    def failure(cls, status: int, detail: str) -> "Answer":
        return cls(msgspec.json.encode({"detail": detail}), status=status)
