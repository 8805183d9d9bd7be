"""Moved to common/threads.py."""

from ..common.threads import on_threads
from ..common.threads import one_blas_thread as one_blas_thread

parallel_map = on_threads
