"""Analysis of stored runs. Needs neither the model nor torch."""

import lazy_loader

# The exports are listed in __init__.pyi, and each is imported on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

# glibc hands freed memory back to the system unless it has once freed a larger block, of up to 32 MiB. Each chunk's
# pages would then be mapped and cleared again, a third of a pass's time. This block is never touched.
bytes(2**25 - 2**16)
