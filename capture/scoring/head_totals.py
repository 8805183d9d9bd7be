"""What diversity needs of a head that a step does not keep."""

import numpy as np
import torch

from ..model.linear import LinearWeights

_VALUES_AT_A_TIME = 2**20


class HeadTotals:
    def __init__(self) -> None:
        self._rows = 0
        self._unit_squares = self._output_squares = np.zeros(())

    def add(self, head: LinearWeights, rows: torch.Tensor, outputs: torch.Tensor | None) -> None:
        """`outputs` are the head's, if they are at hand in full precision."""
        if outputs is None:
            outputs = LinearWeights(head.weight, None)(rows)
        elif head.bias is not None:
            outputs = outputs - head.bias
        self._rows += len(rows)
        self._unit_squares = self._unit_squares + _column_squares(rows)
        self._output_squares = self._output_squares + _column_squares(outputs)

    def result(self, head: LinearWeights) -> np.ndarray:
        """For each output, `S sum_i w_i E[a_i^2]` with `S = sum_i w_i`, for `|w|` and for `w`; and `E[o^2]`."""
        mean_squares = torch.from_numpy(self._unit_squares / self._rows)
        members = []
        for block in head.weight.split(max(1, _VALUES_AT_A_TIME // head.weight.shape[1])):
            signed = block.detach().cpu().double()
            members.append(torch.stack([w.sum(1) * (w @ mean_squares) for w in (signed.abs(), signed)], 1))
        return np.column_stack([torch.cat(members).numpy(), self._output_squares / self._rows])


def _column_squares(values: torch.Tensor) -> np.ndarray:
    blocks = values.split(max(1, _VALUES_AT_A_TIME // values.shape[1]))
    return torch.stack([block.square().sum(0) for block in blocks]).cpu().double().sum(0).numpy()
