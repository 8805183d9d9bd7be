import os
import subprocess
import sys
from pathlib import Path

import torch
from numpy.testing import assert_allclose

from penult.store import open_run


def test_under_ddp_every_row_is_there_once_from_one_writer_and_nothing_hangs(tmp_path, logits):
    script = Path(__file__).with_name("two_processes.py")
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    subprocess.run([sys.executable, script, tmp_path], check=True, timeout=500, env=environment, cwd=tmp_path)
    for name, held_out in (("plain_loop", "val"), ("lightning", "val"), ("transformers", "eval")):
        run = open_run(tmp_path / f"{name}.zarr")
        assert (run.steps, run.superseded) == ([3, 6], [])  # one process alone would take six updates an epoch
        for probe in ("train", held_out):
            assert run.sample_ids(probe).tolist() == list(range(21))
            assert_allclose(logits(run, 6, probe), torch.load(tmp_path / f"{name}-0.pt"), atol=1e-5)
