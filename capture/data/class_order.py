"""Which output of the model each named class is. It is told or read from a configuration, never guessed."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from torch import nn

from ...common.errors import InputError
from ...common.text_files import read_text
from ...common.wording import listed

SORTED = "sorted"
CLASSES_HELP = "--classes (`sorted` as in torchvision's ImageFolder, names in order, or a file of them)"

Classes = str | os.PathLike[str] | Sequence[str]


def stated_classes(classes: Classes, found: list[str]) -> list[str]:
    """`classes` is "sorted", a file with a name on each line, names separated by commas, or a list of them."""
    if classes == SORTED:
        return sorted(found)
    if not isinstance(classes, str | os.PathLike):
        return list(map(str, classes))
    if os.path.isfile(classes):
        return _read_names(Path(classes))
    if "," not in str(classes):
        raise InputError(f"--classes takes `{SORTED}`, names separated by commas, or a file; {classes} is no file.")
    return [name.strip() for name in str(classes).split(",")]


def _read_names(path: Path) -> list[str]:
    if names := [name for line in read_text(path).splitlines() if (name := line.strip())]:
        return names
    raise InputError(f"{path} is empty: put one class on each line.")


def check_classes(order: list[str], found: list[str], classifier: nn.Module | None) -> None:
    """A class too many or too few shifts the labels of those after it."""
    if unknown := sorted(set(found) - set(order)):
        raise InputError(
            f"The data has a class {unknown[0]!r}, which is not among the model's ({listed(order, 5)}): "
            "give the names as the data has them, in order, with --classes."
        )
    if repeated := [name for name, count in Counter(order).items() if count > 1 and name in found]:
        raise InputError(f"The class {repeated[0]!r} is listed twice: give each name once with --classes.")
    modules = classifier.modules() if classifier else ()
    layers = [module for module in modules if any(p.ndim > 1 for p in module.parameters(recurse=False))]
    if not layers or not isinstance(layers[-1], nn.Linear):
        return
    # The head need not be the layer that was defined last.
    widths = {layer.out_features for layer in layers if isinstance(layer, nn.Linear)}
    if len(order) not in widths and not (len(order) == 2 and 1 in widths):
        raise InputError(
            f"There are {len(order)} classes, but the model's last linear layer has {layers[-1].out_features} "
            "outputs: list every class that it was trained on, in order, with --classes."
        )
