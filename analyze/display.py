"""Lets a result display itself in a notebook."""

from importlib.metadata import entry_points


class Displayed:
    """Drawing is the work of a higher layer, which registers itself as the package's `penult.display` entry point."""

    def _repr_html_(self) -> str | None:
        return entry_points(group="penult.display")["html"].load()(self)
