from collections import namedtuple
from dataclasses import make_dataclass

import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from torch import nn
from torch.nn import functional as F

from penult.capture import Recorder
from penult.store import InputError, open_run

pytestmark = pytest.mark.usefixtures("no_gradients")


@pytest.fixture
def no_gradients():
    with torch.no_grad():
        yield


def close(stored, expected):
    assert_allclose(stored[:], expected, atol=2e-5)


class Net(nn.Module):
    """The head is declared first, one ReLU serves twice, and `ending` makes the output."""

    def __init__(self, ending=lambda net, hidden: net.head(hidden)):
        super().__init__()
        self.head, self.first, self.second = nn.Linear(8, 3), nn.Linear(12, 16), nn.Linear(16, 8)
        self.relu, self.auxiliary, self.unused = nn.ReLU(), nn.Linear(8, 5), nn.Linear(8, 3)
        self.ending = ending

    def hidden(self, x):
        return self.relu(self.second(self.relu(self.first(x))))

    def forward(self, x):
        return self.ending(self, self.hidden(x))


ENDINGS = {
    "tensor": lambda net, h: net.head(h),
    "tuple": lambda net, h: (net.head(h), h),
    "features first": lambda net, h: (h, net.head(h)),
    "auxiliary head first": lambda net, h: (net.auxiliary(h), net.head(h)),
    "auxiliary head last": lambda net, h: (net.head(h), net.auxiliary(h)),
    "dict": lambda net, h: {"loss": h.sum(), "logits": net.head(h), "other": net.unused(h), "none": None},
    "named tuple": lambda net, h: namedtuple("Out", "features scores")(h, net.head(h)),
    "dataclass": lambda net, h: make_dataclass("Out", ["scores"])(net.head(h)),
    "discarded layer": lambda net, h: (net.head(h), net.unused(h))[0],
    "keyword": lambda net, h: net.head(input=h),
    "squeezed": lambda net, h: net.head(h).squeeze(),
    "log_softmax": lambda net, h: net.head(h).log_softmax(1),
    "softmax": lambda net, h: net.head(h).softmax(1),
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_the_head_is_the_one_that_gives_the_output(record, logits, data, ending):
    model, (x, y) = Net(ENDINGS[ending]), (data[0][:7], data[1][:7])
    run = record(model, (x, y), batch_size=3)
    assert run.layers["penultimate"].reader == "head"
    close(run.activations(1), model.hidden(x))
    close(logits(run), model.head(model.hidden(x)))
    assert run.series("train_loss")[1] == pytest.approx(F.cross_entropy(model.head(model.hidden(x)), y).item())


@pytest.mark.parametrize(
    "ending",
    [
        lambda net, h: F.linear(h, net.head.weight, bias=net.head.bias),
        lambda net, h: net.head.forward(h),
        lambda net, h: h @ net.head.weight.T,
    ],
    ids=["F.linear", "forward", "product"],
)
def test_a_head_that_is_no_module_call_is_found(record, logits, data, ending):
    model = Net(ending)
    run = record(model, data, layers="hidden", batch_size=40)
    assert [layer.reader for layer in run.layers.values()] == ["second", "F.linear"]
    close(run.activations(1), model.hidden(data[0]))
    close(logits(run), model(data[0]))


def test_a_cosine_head_gives_its_input_and_no_head(record, data):
    model = Net(lambda net, h: 30 * F.linear(F.normalize(h), F.normalize(net.head.weight)))
    run = record(model, data)
    close(run.activations(1), F.normalize(model.hidden(data[0])))
    assert run.head(1) is None


def test_a_head_that_does_not_give_the_output_is_absent_with_the_reason(run_path, data, caplog):
    model, (x, y) = Net(lambda net, h: net.head(h) * net.scale), data
    with Recorder(model, run_path, data) as recorder:
        for step, model.scale in enumerate((1.0, 1.01)):
            scores = recorder.capture(step)
    run = open_run(run_path)
    assert run.head(0) is not None
    assert run.head(1) is None
    assert "not that of its last linear layer, 'head'" in run.why_no_head(1)
    assert "Step 1 has no head" in caplog.text
    assert scores["train_loss"] == pytest.approx(F.cross_entropy(model(x), y).item())


def test_a_head_that_is_scaled_from_the_start_still_shows_the_layer(record, data):
    model = Net(lambda net, h: (net.head(h) / 0.1).softmax(1))
    run = record(model, data)
    close(run.activations(1), model.hidden(data[0]))
    assert run.head(1) is None
    assert run.series("train_loss")[1] == pytest.approx(F.nll_loss(model(data[0]).log(), data[1]).item())


def test_a_layer_is_copied_before_an_in_place_relu(record, mlp, data):
    model = mlp()
    run = record(model, data, layers=["2", "3:input", "3"])
    before = model[:3](data[0])
    assert (before < 0).any()
    close(run.activations(1, layer="2"), before)
    close(run.activations(1, layer="3:input"), before)
    close(run.activations(1, layer="3"), before.relu())
    assert run.why_no_head(1, "2") == "no linear layer reads this layer"
    assert run.layer_name() == "3"
    close(run.head(1, "3").weight, model[4].weight)


def test_a_module_called_twice_gives_the_call_that_feeds_the_head_or_asks(record, data):
    model, x = Net(), data[0]
    run = record(model, data, layers=["relu", "relu#1"])
    close(run.activations(1, layer="relu"), model.hidden(x))
    close(run.activations(1, layer="relu#1"), model.first(x).relu())
    assert run.layers["relu#1"].reader == "second"
    with pytest.raises(InputError, match=r"called 2 times.*'relu#1' to 'relu#2'"):
        record(Net(lambda net, h: net.head(h + 1)), data, layers="relu")


def test_a_head_called_twice_gives_the_call_that_is_returned(record, data):
    model = Net(lambda net, h: (net.head(h), net.head(-h))[0])
    close(record(model, data).activations(1), model.hidden(data[0]))


def test_a_layer_that_is_never_called_is_named_with_those_that_are(record, data):
    with pytest.raises(InputError, match=r"'unused' is never called.*first, relu, second, head"):
        record(Net(), data, layers="unused")


def test_hidden_takes_the_input_of_every_linear_layer_but_the_first(record, logits, mlp, data):
    model = mlp()
    run = record(model, data, layers="hidden")
    assert [(layer.reader, layer.last) for layer in run.layers.values()] == [("2", False), ("4", True)]
    close(logits(run, layer="2:input"), model[:3](data[0]))
    close(logits(run), model(data[0]))


def test_a_model_without_a_linear_head_is_recorded_by_name(record):
    model = nn.Sequential(nn.Conv2d(2, 6, 3), nn.ReLU(), nn.Conv2d(6, 3, 3), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    x, y = torch.randn(9, 2, 7, 7), torch.arange(9) % 3
    with pytest.raises(InputError, match=r"No linear layer.*layers=.*0, 1, 2, 3, 4"):
        record(model, (x, y))
    run = record(model, (x, y), layers="1")
    close(run.activations(1), model[:2](x).mean((2, 3)))
    assert (run.layers["1"].pooling, run.head(1)) == ("mean", None)
    assert run.series("train_loss")[1] == pytest.approx(F.cross_entropy(model(x), y).item())
    assert not record(model[:2].append(nn.Flatten()), (x, y), layers="1").series_info  # an embedding is not scored


def test_a_pointwise_convolution_before_pooling_is_a_head(record, logits):
    model = nn.Sequential(nn.Conv2d(2, 5, 3), nn.ReLU(), nn.Conv2d(5, 3, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    x = torch.randn(9, 2, 7, 7)
    close(logits(record(model, x)), model(x))


@pytest.mark.parametrize(
    ("pooling", "reference"),
    [("mean", lambda h: h.mean(2)), ("max", lambda h: h.amax(2)), ("flatten", lambda h: h.mT.flatten(1))],
)
def test_one_dimensional_maps_are_pooled_over_their_length(record, pooling, reference):
    model = nn.Sequential(nn.Conv1d(2, 6, 3), nn.ReLU(), nn.Flatten(), nn.Linear(36, 3))
    x = torch.randn(9, 2, 8)
    run = record(model, x, layers="1", pooling=pooling)
    close(run.activations(1), reference(model[:2](x)))
    assert run.layers["1"].pooling == pooling


class Reader(nn.Module):
    """Keeps its sequences along the first axis, as nn.GRU does by default."""

    def __init__(self):
        super().__init__()
        self.embed, self.gru, self.head = nn.Embedding(9, 4, padding_idx=0), nn.GRU(4, 6), nn.Linear(6, 2)

    def forward(self, ids):
        return self.head(self.gru(self.embed(ids.T))[0][0])


@settings(max_examples=12, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    lengths=st.lists(st.integers(1, 6), min_size=1, max_size=8),
    batch_size=st.integers(1, 4),
    pooling=st.sampled_from(["mean", "last", "first", "max"]),
)
def test_padding_never_counts_and_batch_size_changes_nothing(record, lengths, batch_size, pooling):
    model = Reader()
    texts = [torch.randint(1, 9, (length,)) for length in lengths]
    padded = F.pad(nn.utils.rnn.pad_sequence(texts, batch_first=True), (0, 6))[:, :7]
    run = record(model, padded, layers="gru", pooling=pooling, batch_size=batch_size)
    rule = {"mean": lambda h: h.mean(0), "last": lambda h: h[-1], "first": lambda h: h[0], "max": lambda h: h.amax(0)}
    close(run.activations(1), torch.stack([rule[pooling](model.gru(model.embed(text))[0]) for text in texts]))


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 8, batch_first=True), 2)

    def forward(self, x, src_key_padding_mask=None):
        return self.blocks(x, src_key_padding_mask=src_key_padding_mask)[:, 0]


class Packer(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(4, 3, batch_first=True, bidirectional=True)

    def forward(self, x, lengths):
        return self.lstm(nn.utils.rnn.pack_padded_sequence(x, lengths, True, enforce_sorted=False))[1][0][0]


def test_padding_is_known_from_a_mask_of_padded_positions_or_from_lengths(record):
    x, lengths, y = torch.randn(6, 9, 4), torch.tensor([7, 3, 2, 5, 4, 6]), torch.arange(6)
    encoder, packer = Encoder().eval(), Packer()
    for model, marks, name in (
        (encoder, torch.arange(9) >= lengths[:, None], "blocks.layers.0"),
        (packer, lengths, "lstm"),
    ):
        outputs = [model.get_submodule(name)(sample[None, :length]) for sample, length in zip(x, lengths, strict=True)]
        expected = torch.stack([output[0].flatten(0, -2).mean(0) for output in outputs])
        close(record(model, (x, marks, y), layers=name, batch_size=2).activations(1), expected)


def test_data_parallel_and_compile_change_no_name_and_no_value(record, mlp, data):
    plain = record(nn.Sequential(mlp()), data, layers=["0.1", "penultimate"])
    compiled = []

    def backend(graph, inputs):
        compiled.append(graph)
        return graph

    for model in (
        nn.DataParallel(nn.Sequential(mlp())),
        nn.Sequential(nn.DataParallel(mlp())),
        torch.compile(nn.Sequential(mlp()), backend=backend),
        nn.Sequential(torch.compile(mlp(), backend=backend)),
    ):
        model(data[0].to(next(model.parameters()).device))
        graphs = len(compiled)
        run = record(model, data, layers=["0.1", "penultimate"])
        assert len(compiled) == graphs
        assert run.layers == plain.layers
        assert run.provenance.signature == plain.provenance.signature
        assert run.step_info(1).fingerprint == plain.step_info(1).fingerprint
        close(run.activations(1, layer="0.1"), plain.activations(1, layer="0.1")[:])
