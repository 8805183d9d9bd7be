"""Each signal by itself in NumPy and scikit-learn, vectorised, and by the cheaper route where there are two."""

from typing import NamedTuple

import numpy as np
from sklearn.metrics import euclidean_distances, pairwise_distances_argmin
from sklearn.neighbors import NearestNeighbors

from penult.store.arrays import sample_rows


class Step(NamedTuple):
    """In memory beforehand, in both precisions: the peers pay for no reading and no conversion."""

    single: np.ndarray
    values: np.ndarray
    labels: np.ndarray
    weight: np.ndarray
    bias: np.ndarray
    previous: "Step | None"


def _eigenvalues(step: Step) -> np.ndarray:
    return np.linalg.eigvalsh(np.cov(step.values.T, bias=True))[::-1]


def _class_means(step: Step) -> np.ndarray:
    return np.array([step.values[step.labels == label].mean(axis=0) for label in np.unique(step.labels)])


def _offsets(step: Step) -> np.ndarray:
    means = _class_means(step)
    return means - means.mean(axis=0)


def _predicted(step: Step) -> np.ndarray:
    return (step.single @ step.weight.T + step.bias).argmax(axis=1)


def _members_and_outputs(step: Step, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    members = sizes @ (step.values**2).mean(axis=0) * sizes.sum(axis=1)
    return members, ((step.values @ step.weight.T) ** 2).mean(axis=0)


def vovu(step: Step) -> float:
    return step.values.var(axis=0).var()


def dead_units(step: Step) -> float:
    return np.mean(np.ptp(step.single, axis=0) == 0)


def sparsity(step: Step) -> float:
    return np.mean(step.single == 0)


def unit_correlation(step: Step) -> float:
    matrix = np.corrcoef(step.values[:, np.ptp(step.single, axis=0) > 0].T)
    return np.abs(matrix[np.triu_indices(len(matrix), 1)]).mean()


def selectivity(step: Step) -> float:
    means = np.sort(_class_means(step), axis=0)
    top, others = means[-1], means[:-1].mean(axis=0)
    return np.mean((top - others) / (top + others + 1e-30))


def diversity(step: Step) -> float:
    return np.subtract(*_members_and_outputs(step, np.abs(step.weight))).mean()


def diversity_signed(step: Step) -> float:
    return np.subtract(*_members_and_outputs(step, step.weight)).mean()


def diversity_normalized(step: Step) -> float:
    return diversity(step) / (np.linalg.norm(step.values) / np.sqrt(len(step.values)))


def diversity_ratio(step: Step) -> float:
    members, outputs = _members_and_outputs(step, np.abs(step.weight))
    return np.mean(1 - outputs / members)


def sdr(step: Step) -> float:
    units, generator = step.single.shape[1], np.random.default_rng(0)
    zeroed, accuracy = np.arange(21) * units // 20, np.zeros((10, 21))
    for repeat in range(10):
        order = generator.permutation(units)
        for level, count in enumerate(zeroed):
            weight = step.weight.copy()
            weight[:, order[:count]] = 0  # cheaper than zeroing the activations
            accuracy[repeat, level] = np.mean(_predicted(step._replace(weight=weight)) == step.labels)
    return 1 - np.trapezoid(accuracy.mean(axis=0), zeroed / units)


def _rankme(singular: np.ndarray) -> float:
    shares = singular[singular > 0] / singular.sum()
    return np.exp(-np.sum(shares * np.log(shares)))


def _participation_ratio(values: np.ndarray) -> float:
    return values.sum() ** 2 / (values**2).sum()


def _saturation(values: np.ndarray) -> float:
    return (np.argmax(values.cumsum() >= 0.99 * values.sum()) + 1) / len(values)


def _alpha(values: np.ndarray) -> float:
    ranks = np.arange(11, min(500, np.sum(values > 1e-12 * values[0]) // 2) + 1)
    return -np.polyfit(np.log(ranks), np.log(values[ranks - 1]), 1, w=ranks**-0.5)[0]


def rankme(step: Step) -> float:
    return _rankme(np.linalg.svd(step.values, compute_uv=False))


def participation_ratio(step: Step) -> float:
    return _participation_ratio(_eigenvalues(step))


def saturation(step: Step) -> float:
    return _saturation(_eigenvalues(step))


def alpha(step: Step) -> float:
    return _alpha(_eigenvalues(step))


def by_svd(name: str, values: np.ndarray, transposed: bool) -> float:
    """A spectral metric of few rows, where the covariance would be the larger matrix."""
    values = values if name == "rankme" else values - values.mean(axis=0)
    singular = np.linalg.svd(values.T if transposed else values, compute_uv=False)
    if name == "rankme":
        return _rankme(singular)
    of_eigenvalues = {"participation_ratio": _participation_ratio, "saturation": _saturation, "alpha": _alpha}
    return of_eigenvalues[name](np.pad(singular**2, (0, values.shape[1] - len(singular))))


def nc1(step: Step) -> float:
    means = _class_means(step)
    within, inverse = step.values - means[step.labels], np.linalg.pinv(means - means.mean(axis=0), rcond=1e-10)
    return np.sum((within @ inverse) ** 2) / len(within)


def nc2(step: Step) -> float:
    offsets = _offsets(step)
    gram, classes = offsets @ offsets.T, len(offsets)
    return np.linalg.norm(gram / np.linalg.norm(gram) - (np.eye(classes) - 1 / classes) / np.sqrt(classes - 1))


def nc3(step: Step) -> float:
    offsets = _offsets(step)
    return np.linalg.norm(step.weight / np.linalg.norm(step.weight) - offsets / np.linalg.norm(offsets)) ** 2


def nc4(step: Step) -> float:
    return np.mean(pairwise_distances_argmin(step.values, _class_means(step)) != _predicted(step))


def cdnv(step: Step) -> float:
    variances = np.array([step.values[step.labels == label].var(axis=0).sum() for label in np.unique(step.labels)])
    first, second = np.triu_indices(len(variances), 1)
    distances = euclidean_distances(_class_means(step), squared=True)[first, second]
    return np.mean((variances[first] + variances[second]) / (2 * distances))


def margin(step: Step) -> float:
    outputs, own = step.single @ step.weight.T + step.bias, (np.arange(len(step.labels)), step.labels)
    distances = (outputs[own][:, None] - outputs) / (euclidean_distances(step.weight)[step.labels] + 1e-30)
    distances[own] = np.inf
    return np.median(distances.min(axis=1)) / np.sqrt(step.values.var(axis=0).sum())


def intrinsic_dimension(step: Step) -> float:
    rows = step.single[sample_rows(len(step.single), 5000)]
    nearest, second = NearestNeighbors(n_neighbors=2, algorithm="brute").fit(rows).kneighbors()[0].T
    ratios = np.sort(np.log(second / nearest))[: int(0.9 * len(rows))]
    return np.linalg.lstsq(ratios[:, None], -np.log(1 - np.arange(1, len(ratios) + 1) / len(rows)))[0][0]


def cka(step: Step) -> float:
    def hsic(x: np.ndarray, y: np.ndarray) -> float:
        count, x_norms, y_norms = len(x), np.einsum("ij,ij->i", x, x), np.einsum("ij,ij->i", y, y)
        correction = x_norms.sum() * y_norms.sum() / (count - 1) - count * (x_norms @ y_norms)
        return np.sum((x.T @ y) ** 2) + correction / (count - 2)

    if step.previous is None:
        return np.nan
    own, previous = (side.single - side.values.mean(axis=0).astype(np.float32) for side in (step, step.previous))
    return hsic(own, previous) / np.sqrt(hsic(own, own)) / np.sqrt(hsic(previous, previous))


def prediction_changes(step: Step) -> float:
    return np.nan if step.previous is None else np.mean(_predicted(step) != _predicted(step.previous))
