"""Checkpoints on a loopback S3 server, and on a loopback stand-in for the Hub."""

import hashlib
import json
import tempfile
from urllib.parse import unquote, urlsplit

import boto3
import pytest
import torch
import torch.distributed.checkpoint as dcp
from huggingface_hub import constants, file_download
from safetensors.torch import save_file

from penult.capture import replay
from penult.capture.checkpoints.remote import mirror
from penult.store import ConflictError, InputError, PenultError, open_run
from tests.capture.data.test_texts import CLASSES, TEXTS, saved, tokenizer  # noqa: F401
from tests.capture.replaying.archives import Net, assert_holds, load, replayed, save_epochs, state
from tests.store.remote.servers import WebServer, bucket, s3_server  # noqa: F401

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture
def upload(bucket):  # noqa: F811
    client = boto3.Session().client("s3", region_name="us-east-1")

    def put(folder):
        for path in filter(lambda path: path.is_file(), folder.rglob("*")):
            key = f"runs/a/{path.relative_to(folder).as_posix()}"
            client.put_object(Bucket=bucket.removeprefix("s3://"), Key=key, Body=path.read_bytes())
        return f"{bucket}/runs/a"

    return put


def test_only_the_weights_are_fetched_and_few_at_a_time(upload, s3_server, folder, out, tmp_path, monkeypatch):  # noqa: F811
    optimizer = {"state": {0: {"exp_avg": torch.zeros(300_000)}}, "param_groups": []}
    save_epochs(folder, range(1, 6), wrap=lambda weights, n: {"model": weights, "optimizer": optimizer, "epoch": n})
    torch.save(state(2), folder / "best.pt")
    (folder / "metrics.csv").write_text("epoch,lr\n" + "".join(f"{n},0.{n}\n" for n in range(1, 6)))
    address, held, add = upload(folder), [], mirror._Spool.add
    spools = set()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temporary"))
    monkeypatch.setattr(
        mirror._Spool,
        "add",
        lambda spool, *part: (
            add(spool, *part),
            spools.add(spool),
            held.append(sum(not s.file.closed for s in spools)),
        ),
    )
    (tmp_path / "temporary").mkdir()
    s3_server.reset()
    done = replay(address, out, model=Net, data=load)
    assert s3_server.bytes_sent < 5 * 200_000  # of 1.2 MB each
    assert max(held) <= 3  # the indexes, and two checkpoints
    assert not done.unplaced and not list((tmp_path / "temporary").iterdir())
    run = open_run(out)
    assert_holds(run, range(1, 6))
    assert (run.step_info(2).checkpoint, run.series("lr")[2]) == ("epoch_2.pt", 0.2)


def test_a_rerun_adds_what_is_new_and_notices_a_change(upload, folder, out):
    save_epochs(folder, (1,), "step_{}.pt")
    save_file(state(2), folder / "step_2.safetensors")
    torch.save(state(3), folder / "step_3.pt", _use_new_zipfile_serialization=False)
    dcp.save({"model": state(4)}, checkpoint_id=folder / "step_4")
    (folder / "step_5.safetensors").write_bytes((folder / "step_2.safetensors").read_bytes()[:-9])
    address = upload(folder)
    with pytest.raises(InputError, match=f"{address}/step_5.safetensors is damaged"):
        replayed(address, out)
    save_file(state(5), folder / "step_5.safetensors")
    assert replay(upload(folder), out, model=Net, data=load).recorded == [5]
    assert_holds(open_run(out), range(1, 6))
    assert_holds(replayed(f"{address}/step_3.pt", out.with_name("one.zarr")), [3])
    with pytest.raises(ConflictError, match=f"other weights than {address}/step_1.pt"):
        replayed(upload(save_epochs(folder, (1,), "step_{}.pt", seed=1)), out)
    with pytest.raises(InputError, match="holds no file"):
        replayed(f"{address}bsent", out)


class Hub(WebServer):
    """The routes that huggingface_hub asks. Each folder is a branch, and files are served after a redirect."""

    def answer(self, request, body):
        route = unquote(urlsplit(request.path).path)
        if route == "/api/models/lab/model/refs":
            names = [path.name for path in self.folder.iterdir()]
            branches = [{"name": name, "ref": f"refs/heads/{name}", "targetCommit": name} for name in names]
            return 200, {}, json.dumps({"branches": branches, "converts": [], "tags": []}).encode()
        if route.startswith("/api/models/lab/model/tree/"):
            files = {path.name: path.read_bytes() for path in (self.folder / route.rpartition("/")[2]).iterdir()}
            tree = [
                {"type": "file", "path": name, "size": len(content), "oid": hashlib.sha1(content).hexdigest()}
                for name, content in files.items()
            ]
            return 200, {}, json.dumps(tree).encode()
        if route.startswith("/lab/model/resolve/"):
            return 302, {"location": route.removeprefix("/lab/model/resolve")}, b""
        return super().answer(request, body)


def test_the_branches_of_a_repository_are_its_steps(saved, tokenizer, tmp_path, out, monkeypatch):  # noqa: F811
    expected = {}
    for step, name in ((0, "step0"), (2, "step2"), (1000, "step1000"), (1000, "main")):
        model = saved(num_labels=3, initializer_range=0.1 + step % 7 / 10)
        (tmp_path / "outputs" / "checkpoint-1" / "optimizer.pt").write_bytes(b"never read")
        (tmp_path / "outputs" / "checkpoint-1").rename(tmp_path / "outputs" / name)
        expected[step] = model(**tokenizer(TEXTS, padding=True, return_tensors="pt"), labels=torch.tensor(CLASSES)).loss
    rows = (json.dumps({"text": text, "label": label}) for text, label in zip(TEXTS, CLASSES, strict=True))
    (data := tmp_path / "val.jsonl").write_text("\n".join(rows))
    with Hub(tmp_path / "outputs").running() as hub:
        monkeypatch.setattr(constants, "ENDPOINT", hub.url)
        template = hub.url + "/{repo_id}/resolve/{revision}/{filename}"
        for module in (constants, file_download):  # before version 1, the second has a copy of its own
            monkeypatch.setattr(module, "HUGGINGFACE_CO_URL_TEMPLATE", template, raising=False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        replay("hf://lab/model", out, data=data)
        assert not any("optimizer" in request.path or "main" in request.path for request in hub.requests)
        with pytest.raises(PenultError, match=r"Cannot read hf://lab/other .*404"):
            replay("hf://lab/other", out, data=data)
    run = open_run(out)
    assert (run.step_unit, run.step_info(1000).checkpoint) == ("update", "step1000")
    assert run.series("val_loss").to_dict() == pytest.approx({n: loss.item() for n, loss in expected.items()}, rel=1e-4)
