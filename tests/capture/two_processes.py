"""Trains under DistributedDataParallel in two processes: a plain loop, then Lightning, then the Trainer."""

import gc
import os
import socket
import sys
from pathlib import Path

import lightning as L
import torch
import transformers as hf
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

from penult.capture import Recorder
from penult.capture.callbacks.lightning import LightningRecorder
from penult.capture.callbacks.trainer import TrainerRecorder

SAMPLES = 21  # odd, so that a distributed sampler repeats one


class Classifier(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Linear(8, 3))

    def forward(self, x, labels=None):
        logits = self.net(x)
        return {"logits": logits} | ({} if labels is None else {"loss": nn.functional.cross_entropy(logits, labels)})

    def training_step(self, batch):
        self.log("train_loss", loss := self(*batch)["loss"], on_epoch=True, sync_dist=True)
        return loss

    def validation_step(self, batch):
        self.log("val_loss", self(*batch)["loss"], sync_dist=True)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


def plain_loop(path, model, data):
    wrapped, optimizer = nn.parallel.DistributedDataParallel(model), model.configure_optimizers()
    loader = DataLoader(data, 4, sampler=DistributedSampler(data))
    with Recorder(wrapped, path, {"train": loader, "val": loader}) as recorder:
        for epoch in (1, 2):
            for batch in loader:
                optimizer.zero_grad()
                wrapped(*batch)["loss"].backward()
                optimizer.step()
            recorder.capture(3 * epoch)


def lightning(path, model, data):
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = L.Trainer(accelerator="cpu", devices=2, max_epochs=2, callbacks=[LightningRecorder(path)], **quiet)
    trainer.fit(model, DataLoader(data, 4, shuffle=True), DataLoader(data, 4))


def transformers(path, model, data):
    samples = [{"x": x, "labels": y} for x, y in data]
    options = {"num_train_epochs": 2, "per_device_train_batch_size": 4, "eval_strategy": "epoch", "save_strategy": "no"}
    arguments = hf.TrainingArguments(path.parent / "saved", use_cpu=True, ddp_backend="gloo", report_to=[], **options)

    class Own(hf.Trainer):
        def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
            outputs = model(inputs["x"])
            loss = nn.functional.cross_entropy(outputs["logits"], inputs["labels"], torch.tensor([1.0, 2, 3]))
            self.accelerator.gather(loss.detach())  # every process must take part
            return (loss, outputs) if return_outputs else loss

    trainer = Own(model, arguments, train_dataset=samples, eval_dataset=samples)
    trainer.add_callback(TrainerRecorder(path, trainer))
    trainer.train()
    assert trainer.args.world_size == 2


def work(rank, folder, port):
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2", LOCAL_WORLD_SIZE="2")
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=port)
    torch.distributed.init_process_group("gloo", (folder / "rendezvous").as_uri(), rank=rank, world_size=2)
    for train in (plain_loop, lightning, transformers):
        torch.manual_seed(0)
        model, (x, y) = Classifier(), (torch.randn(SAMPLES, 4), torch.arange(SAMPLES) % 3)
        train(folder / f"{train.__name__}.zarr", model, TensorDataset(x, y))
        torch.save(model.eval()(x)["logits"].detach(), folder / f"{train.__name__}-{rank}.pt")
    torch.distributed.barrier()


if __name__ == "__main__":
    # The processes meet through a file and talk on the loopback interface. The port is only named, never opened.
    os.environ.update(GLOO_SOCKET_IFNAME=socket.if_indextoname(1), OMP_NUM_THREADS="1")
    hf.Trainer, hf.TrainingArguments  # noqa: B018 (imported once, before the fork)
    gc.freeze()  # or each of the frameworks' collections would walk all that was imported
    torch.multiprocessing.start_processes(work, (Path(sys.argv[1]), "0"), nprocs=2, start_method="fork")
