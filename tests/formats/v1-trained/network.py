"""The model and the data from which version 0.1 of `penult replay` made digits.h5, at all checkpoints but the last."""

import torch
from sklearn.datasets import load_digits


def build():
    return torch.nn.Sequential(torch.nn.Linear(64, 8), torch.nn.ReLU(), torch.nn.Linear(8, 4))


def load():
    images, labels = load_digits(n_class=4, return_X_y=True)
    images, labels = torch.tensor(images / 16, dtype=torch.float32), torch.tensor(labels)
    labels[:100:10] = (labels[:100:10] + 1) % 4
    return {"train": (images[:100], labels[:100]), "val": (images[100:200], labels[100:200])}
