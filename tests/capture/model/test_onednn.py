import numpy as np
import pytest
import torch
from torch import nn

from penult.capture import Recorder
from penult.capture.model import onednn
from penult.store import open_run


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
@pytest.mark.parametrize(("dtype", "converted"), [(torch.float32, True), (torch.float64, False)])
def test_onednn_gives_the_models_own_values_and_leaves_no_trace(tmp_path, monkeypatch, dtype, converted):
    calls, convert = [], torch.Tensor.to_mkldnn
    monkeypatch.setattr(onednn, "_is_faster", lambda: True)
    monkeypatch.setattr(torch.Tensor, "to_mkldnn", lambda tensor: calls.append(1) or convert(tensor))
    torch.manual_seed(0)
    model, x, y = Tokens().to(dtype), torch.randn(12, 256, 3, dtype=dtype), torch.arange(12)
    with Recorder(model, tmp_path / "run.zarr", (x, y), perturb=False, task="single-label") as recorder:
        for step in (1, 2):
            model.mix.weight.data *= 1.5
            scores = recorder.capture(step)
            stored = open_run(recorder.address).activations(step)[:]
            np.testing.assert_allclose(stored, model.hidden(x).detach(), atol=1e-5)
            assert scores["train_loss"] == pytest.approx(nn.functional.cross_entropy(model(x), y).item())
    assert bool(calls) == converted and not any("forward" in vars(layer) for layer in model.modules())
