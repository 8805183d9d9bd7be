"""What a metric is computed from: a step's totals, and what several metrics derive from them alike."""

from __future__ import annotations

from collections.abc import Callable
from itertools import combinations_with_replacement
from typing import TypeVar

import numpy as np

from ...common.errors import InputError
from ...store import DamagedRunError, Head, sample_rows
from ..blocks import spans, take
from ..lazy_property import lazy_property
from ..wide_rows import row_products
from .absent import Absent
from .classes import ClassMoments
from .classifier import Classifier, require_finite, rows_through_head
from .moments import Moments, add_products
from .scan import StepScan, Totals

Shared = TypeVar("Shared", np.ndarray, Head, Moments, ClassMoments)
_VALUES_AT_A_TIME = 2**21
_UNITS_A_STRIP, _UNITS_A_TILE = 128, 384


class OtherStepDamaged(Absent):
    """A reason that ends when the run is mended, so it is never cached."""


def _read_only(shared: Shared) -> Shared:
    """Metrics share these arrays, so one must not be able to change what the next one sees."""
    parts = (
        [shared] if isinstance(shared, np.ndarray) else shared if isinstance(shared, tuple) else vars(shared).values()
    )
    for part in parts:
        if isinstance(part, np.ndarray):
            part.flags.writeable = False
    return shared


class StepSummary:
    """What a metric is given. Made by `metrics`, for each step.

    It always has `step`, and `moments` with the `count` of rows and each unit's `mean`, `variance` and `mean_square`.
    All else must be declared among the metric's needs:

    - "spectrum": `eigenvalues`. With few rows it is cheap, however many units there are.
    - "covariance": `covariance`, and the spectrum.
    - "unit_pairs": `absolute_correlations`.
    - "zeros": `zeros`.
    - "head": `head`, with its `weight` and `bias`.
    - "output_squares": `output_squares` and `member_squares`.
    - "reference": `output_gap`.
    - "rows": `rows`.
    - "classes": `class_numbers`, and with "rows" also `labels`.
    - "class_moments": `class_moments`, with each class's `counts`, `means` and `variances`.
    - "within_classes": `within_class_variances`.
    - "labelled_covariance": `labelled_moments`.
    - "classifier": `classifier.predict(rows)` and `classifier.margins(rows, labels)`.
    - "previous": `previous_rows`, and with "head" also `previous_head`.

    Example:
        >>> @register_metric(needs=["classifier", "classes", "rows"], better="lower")
        ... def sampled_error(step: StepSummary) -> float:
        ...     step.require_spread()
        ...     rows, labels = step.labelled_sample(100)
        ...     return np.mean(step.classifier.predict(rows) != labels)
        >>> metrics("run.zarr", "sampled_error", steps=[12]).shape
        (1, 1)
    """

    def __init__(self, scan: StepScan, totals: Totals, needs: frozenset[str] | None = None) -> None:
        assert totals.moments
        self._scan, self._probe_layer, self._totals = scan, scan.probe_layer, totals
        self._declared = scan.needs if needs is None else needs
        self.step = scan.step
        self.moments = _read_only(totals.moments)

    def _needs(self, need: str) -> None:
        if need not in self._declared:
            raise InputError(f"A metric uses what it has not declared: add {need!r} to its needs.")

    def require_spread(self) -> None:
        """Raise `Absent` if every unit is constant."""
        if not self.moments.variance.any():
            raise Absent("every unit is constant")

    @property
    def covariance(self) -> np.ndarray:
        self._needs("covariance")
        return self.moments.covariance

    @lazy_property
    def gram(self) -> np.ndarray:
        """The centred inner products of the units or of the rows, whichever are fewer. Both have one spectrum."""
        self._needs("spectrum")
        if self._probe_layer.is_wide:
            return row_products(self._held_rows)
        live = np.flatnonzero(self.moments.mean_square)
        return _read_only(self.moments.scatter[np.ix_(live, live)])

    @property
    def uncentred_gram(self) -> np.ndarray:
        gram, mean = self.gram.copy(), self.moments.mean
        if self._probe_layer.is_wide:
            along = np.einsum("ij,j->i", self._held_rows, mean) - mean @ mean / 2
            return gram + along + along[:, None]
        mean = mean[self.moments.mean_square > 0]
        add_products(gram, mean, self.moments.count * mean)
        return gram

    @lazy_property
    def eigenvalues(self) -> np.ndarray:
        """Of the covariance, largest first: one for each unit."""
        self.require_spread()
        found = np.linalg.eigvalsh(self.gram)[::-1][: self.moments.count - 1]
        return _read_only(np.pad(found.clip(min=0) / self.moments.count, (0, len(self.moments.mean) - len(found))))

    @property
    def zeros(self) -> np.ndarray:
        """By unit, the share of rows at which it is zero."""
        self._needs("zeros")
        return self._totals.sums["zeros"] / self.moments.count

    @lazy_property
    def head(self) -> Head:
        self._needs("head")
        return _read_only(require_finite(self._scan.head))

    @lazy_property
    def _output_totals(self) -> np.ndarray:
        """Outputs by the two `member_squares` and `output_squares`."""
        self._needs("output_squares")
        if (stored := self._probe_layer.stored_totals(self.step)) is not None:
            return _read_only(stored[:])
        weight, moments = require_finite(self._scan.head).weight, self.moments
        mean_square, totals = moments.mean_square, np.empty((len(weight), 3))
        for span in spans(len(weight), max(1, _VALUES_AT_A_TIME // weight.shape[1])):
            signed = weight[span].astype(np.float64)
            for column, w in enumerate([np.abs(signed), signed]):
                totals[span, column] = w.sum(axis=1) * (w @ mean_square)
            if "output_squares" in self._totals.sums:
                totals[span, 2] = self._totals.sums["output_squares"][span] / moments.count
            else:
                totals[span, 2] = np.vecdot(w @ moments.scatter, w) / moments.count + (w @ moments.mean) ** 2
        return _read_only(totals)

    @property
    def member_squares(self) -> np.ndarray:
        """By output, `S sum_i w_i E[a_i^2]` with `S = sum_i w_i`, for `|w|` and then for `w`."""
        return self._output_totals[:, :2]

    @property
    def output_squares(self) -> np.ndarray:
        """The mean square of each output, without the bias."""
        return self._output_totals[:, 2]

    @property
    def output_gap(self) -> float:
        """The mean square of the outputs' distance from those at the reference step."""
        self._needs("reference")
        require_finite(self._scan.head)
        return float(self._totals.sums["output_gap"]) / self.moments.count

    @property
    def class_numbers(self) -> np.ndarray:
        """The classes that occur, in the order of `class_moments`."""
        self._needs("classes")
        return _read_only(self._probe_layer.classes.numbers)

    @property
    def class_moments(self) -> ClassMoments:
        self._needs("class_moments")
        assert self._totals.classes
        return _read_only(self._totals.classes)

    @property
    def lowest(self) -> np.ndarray:
        """Each unit's lowest value."""
        self._needs("class_moments")
        assert self._totals.lowest is not None
        return self._totals.lowest.astype(np.float64)

    @lazy_property
    def class_axes(self) -> tuple[np.ndarray, np.ndarray]:
        """The non-zero eigenvalues of the covariance of the class means, largest first, and their vectors as rows."""
        self.require_spread()
        means = self.class_moments.means
        offsets = means - means.mean(axis=0)
        few_classes = len(offsets) <= offsets.shape[1]
        values, vectors = np.linalg.eigh(offsets @ offsets.T if few_classes else offsets.T @ offsets)
        rounding = max(1e-13 * values[-1], 1e-28 * np.vdot(means, means))
        kept = np.flatnonzero(values > rounding)[::-1][: len(offsets) - 1]
        if not len(kept):
            raise Absent("every class has the same mean")
        values, vectors = values[kept], vectors[:, kept].T
        return values / len(offsets), vectors @ offsets / np.sqrt(values)[:, None] if few_classes else vectors

    @property
    def within_class_variances(self) -> np.ndarray:
        """Along each of `class_axes`, the mean squared distance of a row from its class's mean."""
        self._needs("within_classes")
        axes, classes = self.class_axes[1], self.class_moments
        if not self._probe_layer.is_wide:
            # Along each axis, the scatter within classes is what their means leave of the total.
            labelled = self._totals.labelled or self.moments
            of_means = classes.counts @ ((classes.means - labelled.mean) @ axes.T) ** 2
            return np.maximum(np.vecdot(axes @ labelled.scatter, axes) - of_means, 0) / labelled.count
        of_row = self._probe_layer.classes.of_row
        places = np.flatnonzero(of_row >= 0)
        blocks = (places[span] for span in spans(len(places), 1 + _VALUES_AT_A_TIME // 8 // axes.shape[1]))
        along = np.concatenate([(self._held_rows[each] - classes.means[of_row[each]]) @ axes.T for each in blocks])
        return np.mean(along**2, axis=0)

    @property
    def absolute_correlations(self) -> float:
        """Their sum over all ordered pairs of units that are not constant, each unit with itself included."""
        self._needs("unit_pairs")
        moments = self.moments
        scale = np.divide(
            1, np.sqrt(moments.count * moments.variance), out=np.zeros(len(moments.mean)), where=moments.variance > 0
        )
        if not self._probe_layer.is_wide:
            strips = spans(len(scale), _UNITS_A_STRIP)
            return sum(scale[strip] @ np.abs(moments.scatter[strip]) @ scale for strip in strips)
        live, total = np.flatnonzero(scale), 0.0
        units = (self._held_rows.T[live] - moments.mean[live, None]) * scale[live, None]
        for down, across in combinations_with_replacement(spans(len(units), _UNITS_A_TILE), 2):
            tile = units[down] @ units[across].T
            total += np.abs(tile, out=tile).sum() * (1 if down == across else 2)
        return total

    @property
    def labelled_moments(self) -> Moments:
        """With the covariance, of the rows that have a label."""
        self._needs("labelled_covariance")
        return _read_only(self._totals.labelled or self.moments)

    @property
    def rows(self) -> np.ndarray:
        """The activations, in float32 or wider. Of a very large probe, a seeded sample."""
        self._needs("rows")
        return self._held_rows

    @lazy_property
    def _held_rows(self) -> np.ndarray:
        blocks, dtype = self._totals.rows, np.result_type(self._totals.rows[0], np.float32)
        rows = np.concatenate(blocks, dtype=dtype) if blocks[1:] else blocks[0].astype(dtype, copy=False)
        self._totals.rows = [rows]  # the blocks are let go
        return _read_only(rows)

    @lazy_property
    def labels(self) -> np.ndarray:
        """The class of each of `rows`, negative for a row with no label."""
        numbers, places = self.class_numbers, self._probe_layer.classes.of_row[self._probe_layer.held]
        return _read_only(np.where(places >= 0, numbers[places], -1))

    def labelled_sample(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """At most `count` of the rows that have a label, and their labels."""
        labelled = np.flatnonzero(self.labels >= 0)
        if not len(labelled):
            raise Absent("no row of the sample has a label")
        chosen = labelled[sample_rows(len(labelled), count)]
        return take(self.rows, chosen), self.labels[chosen]

    @lazy_property
    def classifier(self) -> Classifier:
        self._needs("classifier")
        return Classifier(self.head)

    @lazy_property
    def predicted(self) -> tuple[np.ndarray, np.ndarray]:
        """Places among `rows`, which are all of them unless the head is very large, and the classes predicted there."""
        places = sample_rows(len(self.rows), rows_through_head(*self.head.weight.shape))
        return _read_only(places), _read_only(self.classifier.predict(take(self.rows, places)))

    def _of_previous(self, read: Callable[[int], Shared | None]) -> Shared:
        self._needs("previous")
        previous = self._probe_layer.previous(self.step)
        assert previous is not None
        try:
            found = read(previous)
        except DamagedRunError:
            raise OtherStepDamaged(f"the previous step, {previous}, is damaged") from None
        assert found is not None
        return _read_only(found)

    @lazy_property
    def previous_rows(self) -> np.ndarray:
        """The same rows at the step before."""
        return self._of_previous(lambda step: self._probe_layer.read(step, self._probe_layer.held))

    @property
    def previous_head(self) -> Head:
        self._needs("head")
        return self._of_previous(lambda step: self._probe_layer.run.head(step, self._probe_layer.layer))
