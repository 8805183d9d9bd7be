"""How each sample fared over training, gathered in one pass that holds a few numbers for each."""

import numpy as np

from ...store.tasks import CONFIDENCE, MARGIN, PREDICTION, RIVAL
from .scores import ScoredProbe


class Dynamics:
    """When a sample was learned, how often it was forgotten (Toneva et al., 2019), and its confidence's mean and
    deviation (Swayamdipta et al., 2020)."""

    def __init__(self, scored: ScoredProbe) -> None:
        self._scored, count = scored, len(scored.first_rows)
        self._steps = 0
        self._sum, self._squares = np.zeros(count), np.zeros(count)
        self.is_right = np.zeros(count, bool)  # at the latest step
        self.right_since = np.zeros(count, np.int64)
        self.forgotten = np.zeros(count, np.int64)

    def add(self, step: int, scores: np.ndarray) -> None:
        is_right = self._scored.by_sample(scores[:, MARGIN]) > self._scored.least_margin
        self.forgotten += self.is_right & ~is_right
        self.right_since[is_right & ~self.is_right] = step
        self.is_right = is_right
        confidence = self._scored.by_sample(scores[:, CONFIDENCE]).astype(np.float64)
        self._sum += confidence
        self._squares += confidence**2
        self._steps += 1

    @property
    def confidence(self) -> np.ndarray:
        return self._sum / self._steps

    @property
    def variability(self) -> np.ndarray:
        return np.sqrt(np.maximum(self._squares / self._steps - self.confidence**2, 0))


class EarlyOpinion:
    """What the network made of each row before it could memorise it: the mean margin (Pleiss et al., 2020), the mean
    prediction, and the rival that most steps name."""

    def __init__(self, rows: int) -> None:
        self.steps: list[int] = []
        self._margins, self._predictions = np.zeros(rows), np.zeros(rows)
        self.rival, self._lead = np.full(rows, np.nan, np.float32), np.zeros(rows, np.int32)

    def add(self, step: int, scores: np.ndarray) -> None:
        self.steps.append(step)
        self._margins += scores[:, MARGIN]
        self._predictions += scores[:, PREDICTION]
        # Boyer and Moore's majority vote, which needs no table of rows by classes.
        np.copyto(self.rival, scores[:, RIVAL], where=self._lead == 0)
        self._lead += np.where(self.rival == scores[:, RIVAL], 1, -1)

    @property
    def margin(self) -> np.ndarray:
        return self._margins / len(self.steps)

    @property
    def prediction(self) -> np.ndarray:
        return self._predictions / len(self.steps)
