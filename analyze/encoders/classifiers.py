"""The two classifiers by which a representation is judged. Each is fitted to `rows`, and gives the classes of `new`."""

import numpy as np

from ..blocks import unit_rows
from ..nearest import nearest

# L-BFGS starts afresh after each of these numbers of iterations, in coordinates that suit the curvature by then.
_ROUNDS = 10, 200
_TOLERANCE = 3e-4  # of the loss: an iteration that gains less ends a round


def vote(rows: np.ndarray, labels: np.ndarray, new: np.ndarray, neighbours: int) -> np.ndarray:
    """The nearest rows by cosine distance vote, each with the inverse of its distance."""
    rows, new = unit_rows(rows), unit_rows(new)
    centre = rows.mean(axis=0)
    indices, distances = nearest(new - centre, rows - centre, min(neighbours, len(rows)))
    votes = np.zeros((len(new), labels.max() + 1))
    np.add.at(votes, (np.arange(len(new))[:, None], labels[indices]), 1 / np.square(distances, dtype=np.float64))
    return votes.argmax(axis=1)


def linear_probe(rows: np.ndarray, labels: np.ndarray, new: np.ndarray) -> np.ndarray:
    """Logistic regression on standardised units, with scikit-learn's default penalty."""
    classes, labels = np.unique(labels, return_inverse=True)
    rows, new = _standardised(rows, new)
    if rows.shape[1] > len(rows):
        rows, new = _in_row_space(rows, new)
    rows, new = (np.column_stack([each, np.ones(len(each), each.dtype)]) for each in (rows, new))
    return classes[(new @ _fit(rows, labels, len(classes))).argmax(axis=1)]


def _standardised(rows: np.ndarray, new: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    dtype = np.result_type(rows, np.float32)
    mean = rows.mean(axis=0, dtype=np.float64).astype(dtype)
    rows, new = rows - mean, new - mean
    spread = np.sqrt(np.einsum("ij,ij->j", rows, rows, dtype=np.float64) / len(rows))
    scale = np.divide(1, spread, out=np.zeros_like(spread), where=spread > 1e-30).astype(dtype)
    return (rows * scale).astype(np.float32, copy=False), (new * scale).astype(np.float32, copy=False)


def _in_row_space(rows: np.ndarray, new: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The best weights are a mixture of the rows, so as many coordinates as there are rows lose nothing."""
    from scipy.linalg import solve_triangular

    wide = rows.astype(np.float64)
    factor = np.linalg.cholesky(wide @ wide.T + 1e-9 * rows.shape[1] * np.eye(len(rows)))
    return factor.astype(np.float32), solve_triangular(factor, wide @ new.T, lower=True).T.astype(np.float32)


def _fit(rows: np.ndarray, labels: np.ndarray, classes: int) -> np.ndarray:
    """Units by classes. The last unit is the constant, whose weights have no penalty."""
    from scipy.linalg import lapack
    from scipy.optimize import minimize

    # With two classes scikit-learn has one weight vector, the difference of these two, and so twice the penalty.
    penalty = np.append(np.full(rows.shape[1] - 1, 2.0 if classes == 2 else 1.0), 0)
    own = labels, np.arange(len(rows))
    weights = np.zeros((classes, rows.shape[1]))

    def predict(weights: np.ndarray) -> tuple[np.ndarray, float]:
        """Classes by rows, since NumPy reduces quickly only along a long axis, and the summed loss."""
        logits = np.ascontiguousarray((rows @ weights.T.astype(np.float32)).T)
        logits -= logits.max(axis=0)
        loss = -logits[own].sum(dtype=np.float64)
        chances = np.exp(np.maximum(logits, -40, out=logits), out=logits)  # smaller ones end as slow subnormals
        totals = chances.sum(axis=0)
        return np.divide(chances, totals, out=chances), loss + np.log(totals).sum(dtype=np.float64)

    def objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
        tried = weights + flat.reshape(weights.shape).astype(np.float32) @ whitening
        errors, loss = predict(tried)
        errors[own] -= 1
        gradient = (errors @ rows + penalty * tried).astype(np.float32)
        return loss + np.vdot(penalty * tried, tried) / 2, (gradient @ whitening.T).ravel().astype(np.float64)

    for iterations in _ROUNDS:
        chances = predict(weights)[0]
        weighted = rows * np.sqrt((chances * (1 - chances)).mean(axis=0))[:, None]
        curvature = (weighted.T @ weighted).astype(np.float64)
        curvature[np.diag_indices_from(curvature)] += 1 + 1e-6 * curvature.trace()
        whitening = lapack.dtrtri(np.linalg.cholesky(curvature), lower=True)[0].astype(np.float32)
        options = {"maxiter": iterations, "ftol": _TOLERANCE}
        found = minimize(objective, np.zeros(weights.size), jac=True, method="L-BFGS-B", options=options)
        weights = weights + found.x.reshape(weights.shape) @ whitening
    return weights.T
