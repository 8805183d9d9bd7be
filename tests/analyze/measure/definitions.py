"""Each signal as its source defines it: in float64, slowly, and with none of the algebra that Penult uses."""

from itertools import combinations

import numpy as np
from scipy import linalg, stats
from scipy.spatial.distance import cdist
from sklearn.decomposition import PCA
from sklearn.linear_model import LinearRegression
from sklearn.neighbors import NearestNeighbors


def spread(values, weight, around, signed):
    """Definitions 1 and 2 of the diversity paper, for each output: how far the members lie from `around`."""
    found = []
    for row, centre in zip(weight, around.T, strict=True):
        units, weights = (values, row) if signed else (values * np.sign(row), np.abs(row))
        total = weights.sum()
        found.append((weights / total * (total * units - centre[:, None]) ** 2).sum(axis=1).mean())
    return np.array(found)


def diversities(values, weight):
    values, weight = values.astype(np.float64), weight.astype(np.float64)
    outputs = values @ weight.T
    unsigned = spread(values, weight, outputs, signed=False)
    return {
        "vovu": values.var(axis=0).var(),
        "diversity": unsigned.mean(),
        "diversity_signed": spread(values, weight, outputs, signed=True).mean(),
        "diversity_normalized": unsigned.mean() / np.sqrt((np.linalg.norm(values, axis=1) ** 2).mean()),
        "diversity_ratio": (unsigned / (unsigned + (outputs**2).mean(axis=0))).mean(),
    }


def eigenvalues(values):
    return PCA(svd_solver="full").fit(values).explained_variance_ * (len(values) - 1) / len(values)


def unsupervised(values):
    units, live, spectrum = values.shape[1], np.ptp(values, axis=0) > 0, eigenvalues(values)
    ranks = np.arange(min(10, units // 10) + 1, np.linalg.matrix_rank(values - values.mean(axis=0)) // 2 + 1)
    power_law = LinearRegression().fit(np.log(ranks)[:, None], np.log(spectrum[ranks - 1]), sample_weight=1 / ranks)
    correlations = np.corrcoef(values[:, live].T)
    return {
        "dead_units": 1 - live.mean(),
        "sparsity": 1 - np.count_nonzero(values) / values.size,
        "unit_correlation": np.mean([abs(correlations[pair]) for pair in combinations(range(live.sum()), 2)]),
        "rankme": np.exp(stats.entropy(linalg.svdvals(values))),
        "participation_ratio": spectrum.sum() ** 2 / (spectrum**2).sum(),
        "saturation": PCA(0.99, svd_solver="full").fit(values).n_components_ / units,
        "alpha": -power_law.coef_[0],
        "intrinsic_dimension": two_nn(values),
    }


def two_nn(values):
    values = np.unique(values, axis=0)
    distances, _ = NearestNeighbors(n_neighbors=2, algorithm="kd_tree").fit(values).kneighbors()
    ratios = np.sort(distances[:, 1] / distances[:, 0])[: int(0.9 * len(values))]
    share_below = np.arange(1, len(ratios) + 1) / len(values)
    return LinearRegression(fit_intercept=False).fit(np.log(ratios)[:, None], -np.log(1 - share_below)).coef_[0]


def selectivities(values, labels):
    found = []
    for unit in values.T:
        *others, top = sorted(unit[labels == label].mean() - min(0, unit.min()) for label in np.unique(labels))
        found.append((top - np.mean(others)) / (top + np.mean(others)) if np.ptp(unit) else 0)
    return np.array(found)


def sdr(values, labels, weight, bias, orders=None):
    units, generator = values.shape[1], np.random.default_rng(0)
    counts, curves = sorted({level * units // 20 for level in range(21)}), []
    for order in orders or [generator.permutation(units) for _ in range(10)]:
        ablated = [np.where(np.isin(range(units), order[:count]), 0, values) for count in counts]
        curves.append([np.mean((rows @ weight.T + bias).argmax(axis=1) == labels) for rows in ablated])
    return 1 - np.trapezoid(np.mean(curves, axis=0), np.array(counts) / units)


def supervised(everything, labels, weight, bias):
    values, known = everything[labels >= 0], labels[labels >= 0]
    classes, places = np.unique(known, return_inverse=True)
    count, groups = len(classes), [values[known == label] for label in classes]
    means = np.array([group.mean(axis=0) for group in groups])
    offsets, outputs = means - means.mean(axis=0), values @ weight.T + bias
    within, between = np.cov((values - means[places]).T, bias=True), np.cov(means.T, bias=True)
    gram, simplex = offsets @ offsets.T, (np.eye(count) - 1 / count) / np.sqrt(count - 1)
    variances = [group.var(axis=0).sum() for group in groups]
    apart = cdist(weight, weight)
    margins = [
        min((row[own] - row[rival]) / apart[own, rival] for rival in range(len(weight)) if rival != own)
        for row, own in zip(outputs, known, strict=True)
    ]
    return {
        "selectivity": selectivities(values, known).mean(),
        "sdr": sdr(values, known, weight, bias),
        "nc1": np.trace(within @ linalg.pinv(between, rtol=1e-11)) / count,
        "nc2": linalg.norm(gram / linalg.norm(gram) - simplex),
        "nc3": linalg.norm(weight[classes] / linalg.norm(weight[classes]) - offsets / linalg.norm(offsets)) ** 2,
        "nc4": np.mean(classes[cdist(values, means).argmin(axis=1)] != outputs.argmax(axis=1)),
        "cdnv": np.mean(
            [
                (variances[i] + variances[j]) / (2 * linalg.norm(means[i] - means[j]) ** 2)
                for i, j in combinations(range(count), 2)
            ]
        ),
        "margin": np.median(margins) / np.sqrt(everything.var(axis=0).sum()),
    }


def cka(first, second):
    """From the unbiased HSIC of Song et al. (2012), on whole Gram matrices."""

    def hsic(x, y):
        k, m, n = x @ x.T, y @ y.T, len(x)
        np.fill_diagonal(k, 0)
        np.fill_diagonal(m, 0)
        return np.sum(k * m) + k.sum() * m.sum() / ((n - 1) * (n - 2)) - 2 / (n - 2) * k.sum(axis=0) @ m.sum(axis=0)

    first, second = np.asarray(first, np.float64), np.asarray(second, np.float64)
    return hsic(first, second) / np.sqrt(hsic(first, first) * hsic(second, second))
