"""The demo, the experiments of three papers, and the data sets, data variants and networks that they train."""

import lazy_loader

# The exports are listed in __init__.pyi, and each is imported on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
