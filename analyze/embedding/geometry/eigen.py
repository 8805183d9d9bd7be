"""The few eigenvectors at either end of a symmetric matrix's spectrum."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from scipy.sparse import sparray

Eigenpairs = tuple[np.ndarray, np.ndarray]
DENSE_SIZE = 200  # up to here, a full decomposition is the quickest
_MAX_PRODUCTS = 40


def largest_of_matrix(matrix: np.ndarray, count: int) -> Eigenpairs:
    """Up to `count` eigenvalues, largest first, and their vectors as columns."""
    values, vectors = np.linalg.eigh(matrix)
    return values[::-1][:count], vectors[:, ::-1][:, :count]


def largest_of_operator(multiply: Callable[[np.ndarray], np.ndarray], size: int, count: int) -> Eigenpairs:
    """The same by block Lanczos, which needs few products: each may be a pass over the disk."""
    width = count + 8
    if size <= max(DENSE_SIZE, 2 * width):
        return largest_of_matrix(multiply(np.eye(size)), count)
    basis = images = np.empty((size, 0))
    block = np.random.default_rng(0).standard_normal((size, width))
    for _ in range(_MAX_PRODUCTS):
        block = block[:, : size - basis.shape[1]]
        for _ in range(2):  # the second round removes the first one's rounding error
            block = np.linalg.qr(block - basis @ (basis.T @ block)).Q
        basis, block = np.hstack([basis, block]), multiply(block)
        images = np.hstack([images, block])
        values, mixtures = largest_of_matrix(basis.T @ images, count)
        errors = np.linalg.norm(images @ mixtures - basis @ mixtures * values, axis=0)
        if basis.shape[1] == size or (errors <= 1e-5 * np.maximum(values, 1e-6 * values[0])).all():
            break
    return values, basis @ mixtures


def smallest_of_sparse(matrix: sparray, null_vector: np.ndarray, count: int) -> Eigenpairs:
    """The smallest eigenpairs of a positive semi-definite matrix, other than that of its known `null_vector`."""
    from scipy.sparse import eye_array
    from scipy.sparse.linalg import LinearOperator, eigsh, splu

    size = len(null_vector)
    count = min(count, size - 2)
    null_vector = null_vector / np.linalg.norm(null_vector)
    shift = 1e-12 * matrix.diagonal().mean()
    # A symmetric ordering without pivoting fills in far less than SuperLU's default.
    factors = splu(
        (matrix + shift * eye_array(size)).tocsc(),
        permc_spec="MMD_AT_PLUS_A",
        diag_pivot_thresh=0,
        options={"SymmetricMode": True},
    )

    def solve(vector: np.ndarray) -> np.ndarray:
        solved = factors.solve(vector - null_vector * (null_vector @ vector))
        return solved - null_vector * (null_vector @ solved)

    inverse = LinearOperator((size, size), solve, dtype=float)
    values, vectors = eigsh(inverse, count, v0=start_vector(size), tol=1e-7)
    return 1 / np.abs(values[::-1]), vectors[:, ::-1]


def start_vector(size: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal(size)
