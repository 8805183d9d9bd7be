"""The fastest established implementation of each method. Run as a script, it is a peer's whole process:

python -m benchmarks.embeddings.peers METHOD INPUT.npz OUTPUT.npz
"""

import sys

import numpy as np

NEIGHBOURS = 15


def peer_embedding(method: str, data: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Each library's defaults, but for 15 neighbours, every core, and one classical start for MDS."""
    if method == "tsne":
        from openTSNE import TSNE

        return np.asarray(TSNE(n_jobs=-1, random_state=0).fit(data))
    if method in ("umap", "umap-adam"):
        from umap import UMAP

        # A seed would cost it its threads.
        return UMAP(compatibility_layout=method == "umap").fit_transform(data)
    if method == "nca":
        from sklearn.neighbors import NeighborhoodComponentsAnalysis

        return NeighborhoodComponentsAnalysis(2, random_state=0).fit_transform(data, labels)
    if method == "random-projection":
        from sklearn.random_projection import GaussianRandomProjection

        return GaussianRandomProjection(2, random_state=0).fit_transform(data)
    if method in ("pca", "svd", "random-trees"):
        from sklearn.decomposition import PCA, TruncatedSVD

        if method == "random-trees":
            from sklearn.ensemble import RandomTreesEmbedding

            data = RandomTreesEmbedding(200, max_depth=5, n_jobs=-1, random_state=0).fit_transform(data)
        return (PCA if method == "pca" else TruncatedSVD)(2, random_state=0).fit_transform(data)
    from sklearn import manifold

    graph = {"n_neighbors": NEIGHBOURS, "n_jobs": -1}
    solvers = {
        "isomap": lambda: manifold.Isomap(**graph),
        "lle": lambda: manifold.LocallyLinearEmbedding(random_state=0, **graph),
        "modified-lle": lambda: manifold.LocallyLinearEmbedding(method="modified", random_state=0, **graph),
        "spectral": lambda: manifold.SpectralEmbedding(random_state=0, **graph),
        "mds": lambda: manifold.MDS(n_init=1, init="classical_mds", n_jobs=-1, random_state=0),
    }
    return solvers[method]().fit_transform(data)


def aligned_umap(steps: list[np.ndarray]) -> list[np.ndarray]:
    from umap import AlignedUMAP

    same_rows = {row: row for row in range(len(steps[0]))}
    return list(AlignedUMAP().fit(steps, relations=[same_rows] * (len(steps) - 1)).embeddings_)


if __name__ == "__main__":
    with np.load(sys.argv[2]) as arrays:
        np.savez(sys.argv[3], coords=peer_embedding(sys.argv[1], arrays["activations"], arrays["labels"]))
