"""Distributed checkpoints, written by one process and by two."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.state_dict import get_state_dict

from penult.store import InputError, open_run
from tests.capture.replaying.archives import assert_holds, replayed, trained

SHARDED_SAVE = """
import os, sys, torch.distributed as dist, torch.distributed.checkpoint as dcp
from torch.distributed.tensor import Replicate, Shard, distribute_tensor, init_device_mesh
from tests.capture.replaying.archives import state

dist.init_process_group("gloo", f"file://{sys.argv[2]}/rendezvous", rank=int(sys.argv[1]), world_size=2)
mesh = init_device_mesh("cpu", (2,))
for epoch in (1, 2):
    weights = state(epoch).items()
    shards = {k: distribute_tensor(v, mesh, [Shard(v.ndim - 1) if v.ndim else Replicate()]) for k, v in weights}
    dcp.save({"model": shards}, checkpoint_id=f"{sys.argv[2]}/step_{epoch}00")
os._exit(0)  # in torch 2.6, destroying the process group can hang
"""


@pytest.mark.filterwarnings("ignore")
def test_a_nested_state_with_its_optimiser_and_epoch(folder, out):
    for epoch in (1, 2, 3):
        model = trained(epoch)
        weights, optimizer = get_state_dict(model, torch.optim.Adam(model.parameters()))
        state = {"app": {"model": weights, "optim": optimizer}, "epoch": epoch}
        dcp.save(state, checkpoint_id=folder / f"checkpoint_{epoch * 7}")
    os.truncate(folder / "checkpoint_21" / "__0_0.distcp", 3000)
    with pytest.raises(InputError, match=r"checkpoint_21 is damaged.*distcp is missing or cut short"):
        replayed(folder, out)
    assert_holds(open_run(out), [1, 2])


@pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")
def test_tensors_that_two_ranks_shared(folder, out):
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[3]), "GLOO_SOCKET_IFNAME": "lo"}
    ranks = [subprocess.Popen([sys.executable, "-c", SHARDED_SAVE, rank, folder], env=environment) for rank in "01"]
    try:
        assert [rank.wait(600) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
    assert len(list(folder.glob("step_100/*.distcp"))) == 2
    assert_holds(replayed(folder, out), {100: 1, 200: 2})
