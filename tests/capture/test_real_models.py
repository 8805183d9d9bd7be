"""Small random configurations of the real timm, Transformers and PEFT classes."""

import numpy as np
import pytest
import timm
import torch
import transformers as hf
from numpy.testing import assert_allclose, assert_array_equal
from torch.utils.data import DataLoader

from penult.capture import Recorder
from penult.store import open_run

LENGTHS = [9, 3, 7, 5, 2, 9, 4]
GPT2 = {"vocab_size": 50, "n_embd": 16, "n_layer": 1, "n_head": 2, "bos_token_id": 1, "eos_token_id": 1}
DISTILBERT = {"vocab_size": 50, "dim": 16, "n_layers": 1, "n_heads": 2, "hidden_dim": 32, "initializer_range": 0.3}


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


@pytest.fixture
def texts():
    mask = (torch.arange(9) < torch.tensor(LENGTHS)[:, None]).long()
    return {"input_ids": torch.randint(2, 50, (7, 9)) * mask, "attention_mask": mask}


def alone(texts):
    """Each text without padding."""
    return [ids[None, :length] for ids, length in zip(texts["input_ids"], LENGTHS, strict=True)]


@pytest.mark.parametrize(
    ("name", "options", "head"),
    [
        ("resnet18", {"channels": (8, 8, 16, 16)}, "fc"),
        ("vit_tiny_patch16_224", {"img_size": 32, "embed_dim": 24, "depth": 1}, "head"),
        ("convnext_atto", {"dims": (8, 8, 16, 16), "depths": (1, 1, 1, 1)}, "head.fc"),
    ],
)
def test_timm_models_give_their_own_logits(record, logits, name, options, head):
    model, x = timm.create_model(name, num_classes=4, **options), torch.randn(6, 3, 32, 32)
    run = record(model, x)
    assert run.layers["penultimate"].reader == head
    assert_allclose(logits(run), model.eval()(x), atol=1e-5)


def test_a_named_block_is_pooled_over_its_own_layout(record, logits):
    x = torch.randn(6, 3, 64, 64)
    resnet = timm.create_model("resnet18", num_classes=4, channels=(8, 8, 16, 16)).eval()
    assert_allclose(logits(record(resnet, x, layers="layer4")), resnet(x), atol=1e-5)
    small = {"img_size": 64, "embed_dim": 6, "depths": (1, 1), "num_heads": (1, 1), "window_size": 4}
    swin = timm.create_model("swin_tiny_patch4_window7_224", **small).eval()
    channels_last = swin.layers(swin.patch_embed(x))
    assert_allclose(record(swin, x, layers="layers.1").activations(1)[:], channels_last.mean((1, 2)), atol=1e-5)


@pytest.mark.parametrize("as_tuple", [False, True])
def test_distilbert_classification(record, logits, texts, as_tuple):
    config = hf.DistilBertConfig(**DISTILBERT, id2label={0: "no", 1: "maybe", 2: "yes"})
    model, labels = hf.DistilBertForSequenceClassification(config), torch.arange(7) % 3
    data = (*texts.values(), labels) if as_tuple else hf.BatchEncoding(texts | {"labels": labels})
    run = record(model, data, layers=["penultimate", "distilbert.transformer"], batch_size=3)
    own = model.eval()(**texts, labels=labels)
    assert_allclose(logits(run), own.logits, atol=1e-5)
    assert run.series("train_loss")[1] == pytest.approx(own.loss.item(), rel=1e-5)
    assert run.class_names() == ["no", "maybe", "yes"]
    means = torch.cat([model.distilbert(ids).last_hidden_state.mean(1) for ids in alone(texts)])
    assert_allclose(run.activations(1, layer="distilbert.transformer")[:], means, atol=1e-4)


def test_a_base_model_has_no_head_and_gives_its_own_pooling_or_a_named_layer(record, texts):
    model = hf.BertModel(hf.BertConfig(vocab_size=50, hidden_size=8, num_hidden_layers=1, num_attention_heads=2))
    assert_allclose(
        record(model, texts).activations(1, layer="output")[:], model.eval()(**texts).pooler_output, atol=1e-5
    )
    run = record(model, texts | {"labels": torch.arange(7) % 2}, layers="encoder", pooling="last")
    assert_allclose(run.activations(1)[:], torch.cat([model.eval()(ids)[0][:, -1] for ids in alone(texts)]), atol=1e-5)
    assert (run.head(1), run.series_info, run.labels().shape) == (None, {}, (7,))


@pytest.mark.parametrize("labelled", [False, True])
def test_gpt2_rows_are_tokens_with_the_next_token_loss(run_path, logits, texts, labelled):
    model = hf.GPT2LMHeadModel(hf.GPT2Config(**GPT2))
    labels = texts["input_ids"].masked_fill(texts["attention_mask"] == 0, -100)
    with Recorder(model, run_path, texts | {"labels": labels} if labelled else texts, batch_size=3) as recorder:
        recorder.capture(1)
        model.transformer.ln_f.bias += 1
        scores = recorder.capture(2)
    run = open_run(run_path)
    assert scores["train_loss"] == pytest.approx(model.eval()(**texts, labels=labels).loss.item(), rel=1e-5)
    assert_allclose(logits(run, 2), torch.cat([model(ids).logits[0, :-1] for ids in alone(texts)]), atol=1e-5)
    assert_array_equal(run.labels(), torch.cat([ids[0, 1:] for ids in alone(texts)]))
    assert_array_equal(run.sample_ids(), np.repeat(range(7), np.subtract(LENGTHS, 1)))
    assert_array_equal(run.positions(), np.concatenate([range(length - 1) for length in LENGTHS]))
    assert run.probes["train"].task == "next-token"
    assert sum(path.startswith("heads/") for path in run.contents.arrays) == 1  # it did not change


def test_no_matrix_of_rows_by_vocabulary_is_built_whole(record):
    model = hf.GPT2LMHeadModel(hf.GPT2Config(**GPT2 | {"vocab_size": 50_000, "n_embd": 4}))
    rows = []
    model.lm_head.register_forward_hook(lambda module, inputs, output: rows.append(output.shape[:2].numel()))
    run = record(model, {"input_ids": torch.randint(50_000, (12, 40))})
    assert run.probes["train"].rows == 12 * 39
    assert max(rows) <= 2 * 40


def test_a_decoder_that_classifies_reads_the_last_real_token(record, logits, texts):
    model = hf.GPT2ForSequenceClassification(hf.GPT2Config(**GPT2, pad_token_id=0))
    samples = [{"input_ids": ids[0], "labels": index % 2} for index, ids in enumerate(alone(texts))]

    def pad(samples):
        ids = torch.nn.utils.rnn.pad_sequence([sample["input_ids"] for sample in samples], batch_first=True)
        return {"input_ids": ids, "labels": torch.tensor([sample["labels"] for sample in samples])}

    run = record(model, DataLoader(samples, 2, shuffle=True, collate_fn=pad))
    assert run.layers["penultimate"].pooling == "last"
    assert_allclose(logits(run), model.eval()(**texts).logits, atol=1e-5)


@pytest.mark.parametrize("kind", ["masked", "tagging", "translation"])
def test_other_token_tasks_match_the_models_own_loss(record, texts, kind):
    labels = torch.randint(2, 4, (7, 9)).masked_fill(texts["input_ids"] % 3 == 0, -100)
    if kind == "masked":
        model = hf.DistilBertForMaskedLM(hf.DistilBertConfig(**DISTILBERT))
    elif kind == "tagging":
        model = hf.DistilBertForTokenClassification(hf.DistilBertConfig(**DISTILBERT, num_labels=4))
    else:
        config = hf.T5Config(vocab_size=50, d_model=8, d_kv=4, d_ff=8, num_layers=1, decoder_start_token_id=0)
        model, labels = hf.T5ForConditionalGeneration(config), labels[:, :5].contiguous()
    run = record(model, texts | {"labels": labels})
    assert run.probes["train"].rows == (labels != -100).sum()
    assert run.head(1) is not None
    assert run.series("train_loss")[1] == pytest.approx(model.eval()(**texts, labels=labels).loss.item(), rel=1e-5)


@pytest.mark.parametrize(
    "options",
    [{"target_modules": ["q_lin"], "task_type": "SEQ_CLS"}, {"target_modules": ["classifier"]}],
    ids=["a trained copy of the head", "an adapter on the head"],
)
def test_peft_heads_are_the_ones_that_run(record, logits, texts, options):
    import peft

    base = hf.DistilBertForSequenceClassification(hf.DistilBertConfig(**DISTILBERT))
    model = peft.get_peft_model(base, peft.LoraConfig(**options))
    for parameter in model.parameters():
        parameter += parameter.requires_grad * 0.1 * torch.randn_like(parameter)
    run = record(model, texts)
    assert run.layers["penultimate"].units == 16
    assert_allclose(logits(run), model.eval()(**texts).logits, atol=1e-5)
