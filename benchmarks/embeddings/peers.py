"""Other libraries' embeddings, with every core, and their defaults but for UMAP's usual neighbours and spacing."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

NEIGHBOURS = 15
Contender = Callable[[np.ndarray, np.ndarray], np.ndarray]  # from rows and labels to coordinates


def faiss_neighbours(data: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Indices and distances from an inverted file, which finds about as many true neighbours as Penult does."""
    import faiss

    index = faiss.index_factory(data.shape[1], f"IVF{min(2 * math.isqrt(len(data)), len(data) // 40)},Flat")
    index.cp.niter, index.cp.max_points_per_centroid, index.nprobe = 5, 40, 7 if count <= NEIGHBOURS else 10
    index.train(data)
    index.add(data)
    squared, indices = index.search(data, count + 1)
    return indices[:, 1:], np.sqrt(squared[:, 1:].clip(min=0))


def manifolds_tsne(approx: str, with_faiss: bool, data: np.ndarray, _: np.ndarray) -> np.ndarray:
    from manifolds_rs import TSNE

    graph = dict(zip(("knn_indices", "knn_distances"), faiss_neighbours(data, 90), strict=True)) if with_faiss else {}
    return TSNE(approx=approx).fit_transform(data, **graph)


def open_tsne(data: np.ndarray, _: np.ndarray) -> np.ndarray:
    from openTSNE import TSNE

    return np.asarray(TSNE(n_jobs=-1, random_state=0).fit(data))


def torchdr_tsne(data: np.ndarray, _: np.ndarray) -> np.ndarray:
    from torchdr import TSNE

    return TSNE(max_iter=750, backend="faiss").fit_transform(data)


def umap_learn(data: np.ndarray, _: np.ndarray) -> np.ndarray:
    from umap import UMAP

    return UMAP(compatibility_layout=False).fit_transform(data)  # its Adam optimiser. A seed would cost it threads


def manifolds_umap(data: np.ndarray, _: np.ndarray) -> np.ndarray:
    from manifolds_rs import UMAP

    return UMAP(min_dist=0.1, n_epochs=500 if len(data) <= 10_000 else 200).fit_transform(data)  # as umap-learn


def torchdr_umap(data: np.ndarray, _: np.ndarray) -> np.ndarray:
    from torchdr import UMAP

    return UMAP(NEIGHBOURS, max_iter=500 if len(data) <= 10_000 else 200).fit_transform(data)


def scikit_learn(method: str, data: np.ndarray, labels: np.ndarray) -> np.ndarray:
    from sklearn import decomposition, ensemble, manifold, neighbors, pipeline, random_projection

    graph = {"n_neighbors": NEIGHBOURS, "n_jobs": -1}
    trees = ensemble.RandomTreesEmbedding(200, max_depth=5, n_jobs=-1, random_state=0)
    solvers = {
        "pca": decomposition.PCA(2, random_state=0),
        "svd": decomposition.TruncatedSVD(2, random_state=0),
        "random-projection": random_projection.GaussianRandomProjection(2, random_state=0),
        "isomap": manifold.Isomap(**graph),
        "lle": manifold.LocallyLinearEmbedding(random_state=0, **graph),
        "modified-lle": manifold.LocallyLinearEmbedding(method="modified", random_state=0, **graph),
        "mds": manifold.MDS(n_init=1, init="classical_mds", n_jobs=-1, random_state=0),
        "spectral": manifold.SpectralEmbedding(random_state=0, **graph),
        "random-trees": pipeline.make_pipeline(trees, decomposition.TruncatedSVD(2, random_state=0)),
        "nca": neighbors.NeighborhoodComponentsAnalysis(2, random_state=0),
    }
    return solvers[method].fit_transform(data, labels)


def peers(method: str, rows: int) -> dict[str, Contender]:
    """The likely fastest come first, since each is stopped once it has lost. A million rows go to only the fastest."""
    if method == "tsne":
        small = {"manifolds-rs, fft": partial(manifolds_tsne, "fft", False)}
        small |= {f"manifolds-rs, {kind}": partial(manifolds_tsne, kind, False) for kind in ("fft_3k", "qd")}
        small["openTSNE"] = open_tsne
        large = {"manifolds-rs, fft_3k, on faiss": partial(manifolds_tsne, "fft_3k", True)}
        # TorchDR's t-SNE holds every pair of rows.
        return small | {"TorchDR": torchdr_tsne} if rows <= 10_000 else small | large if rows <= 100_000 else large
    if method == "umap":
        others = {"manifolds-rs": manifolds_umap, "TorchDR": torchdr_umap} if rows <= 100_000 else {}
        return {"umap-learn, Adam": umap_learn} | others
    return {"scikit-learn": partial(scikit_learn, method)}
