"""Compiled kernels stay on disk."""

import os
import subprocess
import sys


def test_kernels_are_kept_when_neither_the_install_nor_home_is_writable(tmp_path, result_cache):
    (tmp_path / "job.py").write_text(
        "from penult.analyze.compiled import kernel\n"
        "@kernel(nogil=True)\n"
        "def double(x): return 2 * x\n"
        "print(double(4), len(double.stats.cache_hits))\n"
    )
    # A file in place of a folder stops the superuser too.
    (blocked := tmp_path / "__pycache__").touch()
    environment = os.environ | {"HOME": str(blocked), "XDG_CACHE_HOME": str(blocked), "NUMBA_CACHE_DIR": ""}
    outputs = [subprocess.check_output([sys.executable, tmp_path / "job.py"], env=environment, text=True) for _ in "12"]
    assert outputs == ["8 0\n", "8 1\n"]
    assert list(result_cache.rglob("*.nbc"))
