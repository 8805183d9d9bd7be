"""A probe whose rows are predicted tokens, and their text."""

from functools import cached_property

import numpy as np

from ...common.errors import InputError
from ...store import Address, Run
from ..audit import ScoredProbe

_CONTEXT_TOKENS = 8


class TokenProbe(ScoredProbe):
    def __init__(self, run: Run | Address, probe: str | None) -> None:
        super().__init__(run, probe)
        if not self.task.predicts_tokens or self.positions is None:
            raise InputError(f"The model of {self.run.name} does not predict tokens: see `penult samples` instead.")
        self.places: np.ndarray = self.positions

    @cached_property
    def _names(self) -> list[str]:
        return self.run.token_names() or []

    def name_of(self, token: int) -> str:
        """Its number, in a run that was recorded without a tokenizer."""
        return self._names[token] if token < len(self._names) else f"<{token}>"

    def text_of(self, rows: np.ndarray) -> str:
        return "".join(map(self.name_of, self.labels[rows].tolist()))

    def in_context(self, row: int) -> str:
        """The token in square brackets, after those that precede it in its sequence."""
        before = np.arange(max(0, row - _CONTEXT_TOKENS), row)
        before = before[self.sample_of_row[before] == self.sample_of_row[row]]
        return f"{self.text_of(before)}[{self.name_of(int(self.labels[row]))}]".lstrip()

    @property
    def notes(self) -> list[str]:
        unnamed = "Tokens are shown by number, since the run was recorded without a tokenizer."
        return [*super().notes, *([] if self._names else [unnamed])]
