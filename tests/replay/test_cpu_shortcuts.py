import numpy as np
import pytest
import torch
from replay.archives import replayed
from torch import nn

from penult.capture import cpu_shortcuts


class Tokens(nn.Module):
    """A large layer that reads a sequence which is not contiguous, and a large head."""

    def __init__(self):
        super().__init__()
        self.mix, self.head = nn.Linear(256, 300), nn.Linear(300, 220, bias=False)

    def forward(self, x):
        return self.head(self.hidden(x))

    def hidden(self, x):
        return self.mix(input=x.transpose(1, 2)).relu().mean(1)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
def test_onednn_gives_each_checkpoints_own_values(tmp_path, monkeypatch):
    calls, through = [], cpu_shortcuts._through_onednn
    monkeypatch.setattr(cpu_shortcuts, "_is_amd", lambda: True)
    monkeypatch.setattr(cpu_shortcuts, "_through_onednn", lambda layer, input: calls.append(1) or through(layer, input))
    torch.manual_seed(0)
    models, x, y = [Tokens() for _ in range(4)], torch.randn(12, 256, 3), torch.arange(12)
    for step, model in enumerate(models):
        torch.save(model.state_dict(), tmp_path / f"epoch_{step}.pt")
    run = replayed(list(tmp_path.glob("*.pt")), tmp_path / "run.zarr", model=Tokens, data=(x, y), perturb=False)
    assert len(calls) > 2 * len(models)
    for step, model in enumerate(models):
        np.testing.assert_allclose(run.activations(step)[:], model.hidden(x).detach(), atol=1e-5)
        assert run.series("train_loss")[step] == pytest.approx(nn.functional.cross_entropy(model(x), y).item())
