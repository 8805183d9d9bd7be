"""Unpadded texts, batches by length, token names and large heads."""

import numpy as np
import pytest
import torch
import transformers as hf
from numpy.testing import assert_allclose, assert_array_equal
from tokenizers import ByteLevelBPETokenizer
from torch import nn
from torch.nn import functional as F

from penult.capture import Recorder, step_recording
from penult.capture.engine import Engine
from penult.capture.probes import batching
from penult.store import open_run

SIZES = {
    "vocab_size": 300,
    "hidden_size": 8,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "initializer_range": 0.5,
}
GPT2 = SIZES | {"bos_token_id": 1, "eos_token_id": 1}
SENTENCES = ["the cat sat on the mat", "a dog, unafraid, sat", "no"]


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


@pytest.fixture
def texts():
    return [torch.randint(2, 300, (length,)).tolist() for length in torch.randint(2, 12, (70,))]


@pytest.fixture(scope="module")
def tokenizer():
    (pieces := ByteLevelBPETokenizer()).train_from_iterator(
        SENTENCES, vocab_size=280, min_frequency=1, show_progress=False
    )
    return hf.PreTrainedTokenizerFast(tokenizer_object=pieces._tokenizer)


class MeanOfAll(nn.Module):
    """Padding changes its output."""

    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(300, 4), nn.Linear(4, 2)

    def forward(self, input_ids, attention_mask=None):
        return {"logits": self.head(self.embed(input_ids).mean(1))}


CLASSIFIERS = {
    "encoder": lambda: hf.RobertaForSequenceClassification(hf.RobertaConfig(**SIZES, intermediate_size=8)),
    "decoder with no padding token": lambda: hf.GPT2ForSequenceClassification(hf.GPT2Config(**GPT2)),
    "plain": MeanOfAll,
}


@pytest.mark.parametrize("kind", CLASSIFIERS)
def test_unpadded_samples_give_what_each_gives_alone_and_in_order(record, logits, texts, kind, monkeypatch):
    monkeypatch.setattr("penult.capture.plan._SORTED_SAMPLES", 50)
    monkeypatch.setattr(batching, "_PIECE_SAMPLES", 25)
    model = CLASSIFIERS[kind]().eval()
    run = record(model, [{"input_ids": ids, "label": len(ids) % 2} for ids in texts])
    alone = torch.cat([model(torch.tensor([ids]))["logits"] for ids in texts])
    assert_allclose(logits(run), alone, atol=1e-4)
    expected = F.cross_entropy(alone, torch.tensor([len(ids) % 2 for ids in texts])).item()
    assert run.series("train_loss")[1] == pytest.approx(expected, rel=1e-5)


def test_padding_is_cut_off_only_where_it_changes_nothing(record, logits, texts):
    ids = torch.tensor([text + [1] * (40 - len(text)) for text in texts])
    batch, sizes = {"input_ids": ids, "attention_mask": ids != 1}, []
    model, plain = CLASSIFIERS["encoder"]().eval(), MeanOfAll()
    expected = model(**batch).logits
    model.roberta.embeddings.register_forward_hook(
        lambda module, inputs, output: sizes.append(output.shape[:2].numel())
    )
    assert_allclose(logits(record(model, batch)), expected, atol=1e-4)
    assert sum(sizes) < ids.numel() / 3
    assert_allclose(logits(record(plain, batch)), plain(ids)["logits"], atol=1e-6)


def test_unpadded_tags_and_targets_are_padded_with_no_label(record, texts):
    config = hf.T5Config(vocab_size=300, d_model=8, d_kv=4, d_ff=8, num_layers=1, decoder_start_token_id=0)
    tagger = hf.BertForTokenClassification(hf.BertConfig(**SIZES, intermediate_size=8))
    for model, labels in (
        (hf.T5ForConditionalGeneration(config), texts[::-1][:9]),
        (tagger, [[token % 2 for token in ids] for ids in texts[:9]]),
    ):
        samples = [{"input_ids": ids, "labels": own} for ids, own in zip(texts, labels, strict=False)]
        run = record(model.eval(), samples)
        losses = [model(**{key: torch.tensor([part]) for key, part in each.items()}).loss for each in samples]
        assert run.series("train_loss")[1] == pytest.approx(
            np.average(losses, weights=list(map(len, labels))), rel=1e-5
        )
        assert_array_equal(run.labels(), np.concatenate(labels))


def test_token_names_join_into_the_text_and_previews_are_decoded(record, tokenizer):
    samples = [{"input_ids": tokenizer.encode(f"a {sentence}")} for sentence in SENTENCES]
    run = record(hf.GPT2LMHeadModel(hf.GPT2Config(**GPT2)), samples, tokenizer=tokenizer, previews=True)
    names = run.token_names()
    assert len(names) == 300 and "".join(names[label] for label in run.labels()) == " " + " ".join(SENTENCES)
    assert run.previews("train", [2, 0]) == [f"a {SENTENCES[2]}", f"a {SENTENCES[0]}"]


@pytest.mark.parametrize(("heads", "changes", "kept"), [("auto", True, 0), ("auto", False, 3), ("none", False, 0)])
def test_a_large_head_that_changes_gives_way_to_row_scores_and_totals(
    tmp_path, texts, monkeypatch, heads, changes, kept
):
    monkeypatch.setattr(step_recording, "LARGE_HEAD", 1000)
    model, samples = nn.Sequential(nn.Embedding(300, 6), nn.Linear(6, 300)), torch.randint(300, (5, 9))
    data = samples[:, :-1], samples[:, 1:]
    with (
        Recorder(model, tmp_path / "small.zarr", data, heads=heads, batch_size=2) as small,
        Recorder(model, tmp_path / "whole.zarr", data, heads="all") as whole,
    ):
        for step in range(3):
            model[int(changes)].weight.mul_(1.5)
            assert small.capture(step) == pytest.approx(whole.capture(step))
    small, whole = open_run(small.address), open_run(whole.address)
    assert sum(small.head(step) is not None for step in range(3)) == kept
    for step in range(3):
        rows, (weight, _) = whole.activations(step)[:].astype(float), whole.head(step)
        if not kept:
            members = [w.sum(1) * (w @ (rows**2).mean(0)) for w in (abs(weight.astype(float)), weight.astype(float))]
            expected = np.column_stack([*members, ((rows @ weight.T) ** 2).mean(0)])
            assert_allclose(small.output_totals(step)[:], expected, rtol=1e-5)
            assert "heads=" in small.why_no_head(step)
        assert small.row_scores(step)[:][:, 0].mean() == pytest.approx(whole.series("train_loss")[step])
    for run, option in ((whole, "all"), *([] if kept else [(small, heads)])):
        if changes:
            assert Engine(data, heads=option).expected_bytes(model, 3) == pytest.approx(run.nbytes, rel=0.2)
