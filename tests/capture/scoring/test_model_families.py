"""Tiny models of many families. Each matches its own loss, or is refused with advice that works."""

import peft
import pytest
import timm
import torch
import transformers as hf
from torch import nn
from torch.nn import functional as F
from torchvision import models
from torchvision.models.segmentation import fcn

from penult.store import InputError

pytestmark = pytest.mark.filterwarnings("ignore")

LENGTHS = torch.tensor([9, 3, 7, 5, 4, 9])
MASK = (torch.arange(9) < LENGTHS[:, None]).long()
CLASSES = torch.arange(6) % 3
SIZES = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
ENCODER = SIZES | {"vocab_size": 30, "initializer_range": 0.5}
DECODER = ENCODER | {"num_key_value_heads": 1, "bos_token_id": 1, "eos_token_id": 1}
GPT2 = {"vocab_size": 30, "n_embd": 8, "n_layer": 1, "n_head": 2, "bos_token_id": 1, "eos_token_id": 1}
GPT2 |= {"initializer_range": 0.5}
BART = {"vocab_size": 30, "d_model": 8, "encoder_layers": 1, "decoder_layers": 1, "init_std": 0.5}
BART |= {f"{side}_{size}": 2 for side in ("encoder", "decoder") for size in ("attention_heads", "ffn_dim")}


def texts(labels=None, pad=0, **more):
    """`labels` may be a function of the token ids, which then get -100 at the padding."""
    ids = torch.randint(3, 30, (6, 9)).masked_fill(MASK == 0, pad)
    labels = labels(ids).masked_fill(MASK == 0, -100) if callable(labels) else labels
    return {"input_ids": ids, "attention_mask": MASK} | ({} if labels is None else {"labels": labels}) | more


def bert(kind="SequenceClassification", **config):
    return getattr(hf, f"BertFor{kind}")(hf.BertConfig(**ENCODER, **config))


def gpt2():
    return hf.GPT2LMHeadModel(hf.GPT2Config(**GPT2))


def one_changed(ids):
    return torch.where(torch.arange(54).view(6, 9) == 2, 2, ids)


def ending_in_eos():
    batch = texts(CLASSES, pad=1)
    batch["input_ids"][torch.arange(1, 6), LENGTHS[1:] - 1] = 1
    return batch


def padding_as_labels():
    batch = texts(pad=1)
    return batch | {"labels": batch["input_ids"]}


def on_the_left(batch):
    return {key: values.flip(1) for key, values in batch.items()}


def choices():
    return {key: torch.stack([texts()[key] for _ in range(3)], 1) for key in texts()} | {"labels": CLASSES}


def segformer():
    sizes = {"depths": [1], "sr_ratios": [1], "patch_sizes": [3], "strides": [2], "num_attention_heads": [1]}
    config = hf.SegformerConfig(num_encoder_blocks=1, hidden_sizes=[4], decoder_hidden_size=4, num_labels=3, **sizes)
    model = hf.SegformerForSemanticSegmentation(config)
    nn.init.normal_(model.decode_head.classifier.weight, std=50)
    return model, {"pixel_values": torch.randn(6, 3, 8, 8), "labels": masks()}


def masks():
    return torch.randint(3, (6, 8, 8)).masked_fill(torch.rand(6, 8, 8) < 0.2, 255)


def wav2vec2():
    sound = {"conv_dim": [4], "conv_kernel": [4], "conv_stride": [2], "num_conv_pos_embeddings": 2}
    config = hf.Wav2Vec2Config(**ENCODER, **sound, num_conv_pos_embedding_groups=2, ctc_loss_reduction="mean")
    mask = (torch.arange(40) < 4 * LENGTHS[:, None] + 4).long()
    batch = {"input_values": torch.randn(6, 40) * mask, "attention_mask": mask, "labels": torch.randint(1, 30, (6, 3))}
    return hf.Wav2Vec2ForCTC(config), batch


def t5():
    config = hf.T5Config(vocab_size=30, d_model=8, d_kv=4, d_ff=8, num_layers=1, decoder_start_token_id=0)
    return hf.T5ForConditionalGeneration(config)


def prompted(model, task):
    return peft.get_peft_model(model, peft.PromptTuningConfig(task_type=task, num_virtual_tokens=2))


def llama(kind="CausalLM", **config):
    return getattr(hf, f"LlamaFor{kind}")(hf.LlamaConfig(**DECODER, **config))


MULTI, REGRESSION = {"problem_type": "multi_label_classification"}, {"problem_type": "regression"}
# The model and its batch, the task, and whether the stored head gives the output.
TRANSFORMERS = {
    "BERT": (lambda: (bert(num_labels=3), texts(CLASSES)), "single-label", True),
    "soft multi-label": (lambda: (bert(num_labels=4, **MULTI), texts(torch.rand(6, 4))), "multi-label", True),
    "one flag a row": (lambda: (bert(num_labels=3, **MULTI), texts(torch.eye(3)[CLASSES])), "multi-label", True),
    "undeclared flags": (lambda: (bert(num_labels=3), texts(torch.eye(3)[CLASSES])), "multi-label", True),
    "0/1 regression": (lambda: (bert(num_labels=1, **REGRESSION), texts(CLASSES % 2.0)), "regression", True),
    "undeclared regression": (lambda: (bert(num_labels=1), texts(CLASSES / 2)), "regression", True),
    "masked tokens": (
        lambda: (bert("MaskedLM"), texts(lambda ids: (32 - ids).where(ids % 2 == 0, -100))),
        "single-label",
        True,
    ),
    "tagging": (lambda: (bert("TokenClassification"), texts(lambda ids: ids % 2)), "single-label", True),
    "multiple choice": (lambda: (bert("MultipleChoice"), choices()), "single-label", False),
    "question answering": (
        lambda: (bert("QuestionAnswering"), texts(start_positions=CLASSES // 2, end_positions=CLASSES)),
        None,
        False,
    ),
    "RoBERTa": (
        lambda: (hf.RobertaForSequenceClassification(hf.RobertaConfig(**ENCODER, num_labels=3)), texts(CLASSES, 1)),
        "single-label",
        True,
    ),
    "GPT-2 with one other label": (lambda: (gpt2(), texts(one_changed)), "next-token", True),
    "GPT-2 with other labels": (lambda: (gpt2(), texts(lambda ids: 32 - ids)), "next-token", True),
    "GPT-2 with labels shifted twice": (lambda: (gpt2(), texts(lambda ids: ids.roll(-1, 1))), "next-token", True),
    "GPT-2 with labelled padding": (lambda: (gpt2(), padding_as_labels()), "next-token", True),
    "Llama padded on the left": (lambda: (llama(), on_the_left(texts(torch.clone))), "next-token", True),
    "Llama classifier, pad is eos": (
        lambda: (llama("SequenceClassification", num_labels=3, pad_token_id=1), ending_in_eos()),
        "single-label",
        True,
    ),
    "Gemma 2, capped logits": (
        lambda: (
            hf.Gemma2ForCausalLM(hf.Gemma2Config(**DECODER, head_dim=4, final_logit_softcapping=1.0)),
            texts(torch.clone),
        ),
        "next-token",
        False,
    ),
    "BART": (
        lambda: (hf.BartForConditionalGeneration(hf.BartConfig(**BART)), texts(torch.clone, 1)),
        "next-token",
        True,
    ),
    "BART's decoder, which does not shift": (
        lambda: (hf.BartForCausalLM(hf.BartConfig(**BART)), texts(lambda ids: ids.roll(-1, 1), 1)),
        "next-token",
        True,
    ),
    "T5": (lambda: (t5(), texts(torch.randint(2, 30, (6, 9)))), "next-token", True),
    "prompt tuning": (lambda: (prompted(gpt2(), "CAUSAL_LM"), texts(torch.clone)), "next-token", True),
    "prompt-tuned BERT": (lambda: (prompted(bert(num_labels=3), "SEQ_CLS"), texts(CLASSES)), "single-label", True),
    "prompt-tuned Llama classifier": (
        lambda: (prompted(llama("SequenceClassification", num_labels=3, pad_token_id=0), "SEQ_CLS"), texts(CLASSES)),
        "single-label",
        True,
    ),
    "ViT": (
        lambda: (
            hf.ViTForImageClassification(hf.ViTConfig(**SIZES, image_size=8, patch_size=4, num_labels=3)),
            {"pixel_values": torch.randn(6, 3, 8, 8), "labels": CLASSES},
        ),
        "single-label",
        True,
    ),
    "SegFormer": (segformer, "single-label", True),
    "wav2vec 2.0 with CTC": (wav2vec2, None, False),
}


@pytest.mark.parametrize("family", TRANSFORMERS)
def test_transformers_match_their_own_loss(record, family):
    build, task, has_head = TRANSFORMERS[family]
    model, batch = build()
    config = model.config.to_dict()
    run = record(model, batch, batch_size=4, perturb=False)
    assert model.config.to_dict() == config
    assert run.series("train_loss")[1] == pytest.approx(model.eval()(**batch).loss.item(), rel=1e-4)
    assert (run.probes["train"].task, run.head(1) is not None) == (task, has_head)


def segmenter():
    """torchvision's FCN enlarges the logits after its head, and has an auxiliary one."""

    class Backbone(nn.Conv2d):
        def forward(self, x):
            return dict.fromkeys(["out", "aux"], super().forward(x))

    return fcn.FCN(Backbone(3, 16, 2, 2), fcn.FCNHead(16, 3), fcn.FCNHead(16, 3))


class NanoGPT(nn.Module):
    """Without targets it gives the last position only."""

    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(9, 4), nn.Linear(4, 9)

    def forward(self, idx, targets=None):
        if targets is None:
            return self.head(self.embed(idx)[:, [-1]]), None
        logits = self.head(self.embed(idx))
        return logits, F.cross_entropy(logits.flatten(0, 1), targets.flatten(), ignore_index=-1)


class ArcFace(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.weight = nn.Linear(5, 4), nn.Parameter(torch.randn(3, 4))

    def forward(self, x, label):
        cosines = F.linear(F.normalize(self.body(x)), F.normalize(self.weight))
        return 8 * (cosines - 0.3 * F.one_hot(label, 3))


class Translator(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(30, 4, padding_idx=0), nn.Linear(4, 30)

    def forward(self, src, tgt):
        return self.head(self.embed(tgt) + self.embed(src).sum(1, keepdim=True))


def translation():
    target = texts()["input_ids"].flip(0).roll(1, 0)
    return Translator(), (texts()["input_ids"][:, :8], target[:, :-1], target[:, 1:])


def story():
    text = torch.randint(9, (6, 10))
    return NanoGPT(), (text[:, :-1], text[:, 1:].masked_fill(MASK == 0, -1))


def images(model, side=32):
    return model, (torch.randn(6, 3, side, side), CLASSES)


def unet():
    return nn.Sequential(nn.Conv2d(3, 4, 3, padding=1), nn.ReLU(), nn.Conv2d(4, 2, 1))


def entropy(model, x, y):
    return F.cross_entropy(model(x), y)


IGNORING = nn.CrossEntropyLoss(ignore_index=255)
# The model and its data, the loss of its usual training, and options.
OTHERS = {
    "timm ResNet": (lambda: images(timm.create_model("test_resnet", num_classes=3)), entropy, {}),
    "timm EfficientNet": (lambda: images(timm.create_model("test_efficientnet", num_classes=3)), entropy, {}),
    "timm ViT": (lambda: images(timm.create_model("test_vit", num_classes=3, img_size=32, depth=1)), entropy, {}),
    "torchvision SqueezeNet": (lambda: images(models.squeezenet1_1(num_classes=3)), entropy, {"layers": "features"}),
    "torchvision ShuffleNet": (lambda: images(models.shufflenet_v2_x0_5(num_classes=3)), entropy, {}),
    "torchvision FCN": (
        lambda: (segmenter(), (torch.randn(6, 3, 8, 8), masks().byte())),
        lambda model, x, y: IGNORING(model(x)["out"], y.long()),
        {"loss_fn": IGNORING},
    ),
    "float masks": (
        lambda: (unet(), (torch.randn(6, 3, 8, 8), torch.randint(2, (6, 2, 8, 8)).float())),
        lambda model, x, y: F.binary_cross_entropy_with_logits(model(x), y),
        {},
    ),
    "float class masks": (
        lambda: (unet(), (torch.randn(6, 3, 8, 8), torch.randint(2, (6, 1, 8, 8)).float())),
        lambda model, x, y: F.cross_entropy(model(x), y[:, 0].long(), label_smoothing=0.2),
        {"loss_fn": nn.CrossEntropyLoss(label_smoothing=0.2)},
    ),
    "nanoGPT": (story, lambda model, x, y: model(x, y)[1], {}),
    "ArcFace": (
        lambda: (ArcFace(), (torch.randn(6, 5), CLASSES)),
        lambda model, x, y: F.cross_entropy(model(x, y), y),
        {},
    ),
    "sequence to sequence": (
        translation,
        lambda model, a, b, y: F.cross_entropy(model(a, b).mT, y, ignore_index=0),
        {},
    ),
}


@pytest.mark.parametrize("family", OTHERS)
def test_other_models_match_the_loss_of_their_training(record, family):
    build, loss, options = OTHERS[family]
    model, data = build()
    run = record(model, data, batch_size=4, perturb=False, **options)
    assert run.series("train_loss")[1] == pytest.approx(loss(model.eval(), *data).item(), rel=1e-4)


def test_enlarged_logits_have_a_head_and_rows_only_for_labelled_pixels(record, logits):
    model, x, y = segmenter().eval(), torch.randn(6, 3, 8, 8), masks()
    expected = model(x)["out"].detach().permute(0, 2, 3, 1)[y != 255]
    for loss_fn in (IGNORING, lambda output, labels: F.cross_entropy(output, labels, ignore_index=255)):
        run = record(model, (x, y), loss_fn=loss_fn)
        assert logits(run) == pytest.approx(expected.numpy(), abs=1e-5)
        assert run.series("train_accuracy")[1] == (expected.argmax(1) == y[y != 255]).double().mean()
    with pytest.raises(InputError, match=r"label 255 is not a class.*ignore_index"):
        record(model, (x, y))


def test_a_loss_that_differs_from_the_models_own_is_refused_and_the_advice_works(record):
    config = hf.MixtralConfig(**DECODER, num_local_experts=2, output_router_logits=True, router_aux_loss_coef=0.5)
    model, batch = hf.MixtralForCausalLM(config).eval(), texts(torch.clone)
    with pytest.raises(InputError, match=r"own loss on 5 samples is .*loss_fn='model'"):
        record(model, batch)
    own = model(**batch)
    run = record(model, batch, loss_fn="model")
    assert (run.probes["train"].loss, run.series("train_loss")[1]) == ("model", pytest.approx(own.loss.item()))
    plain = record(model, batch, loss_fn=nn.CrossEntropyLoss()).series("train_loss")[1]
    assert plain == pytest.approx((own.loss - 0.5 * own.aux_loss).item())


def test_a_loss_that_is_summed_over_the_batch_does_not_depend_on_its_size(record):
    model, batch = wav2vec2()
    model.config.ctc_loss_reduction = "sum"
    loss = record(model, batch, batch_size=4).series("train_loss")[1]
    assert loss == pytest.approx(model.eval()(**batch).loss.item() / 6, rel=1e-4)


def test_the_users_task_comes_before_the_models(record):
    model, batch = bert(num_labels=1, **REGRESSION).eval(), texts(CLASSES % 2.0)
    expected = F.binary_cross_entropy_with_logits(model(**batch).logits[:, 0], batch["labels"]).item()
    assert record(model, batch, task="single-label").series("train_loss")[1] == pytest.approx(expected)


def test_a_loop_that_shifts_its_own_labels_is_not_shifted_again(record):
    model, text = gpt2().eval(), torch.randint(30, (6, 9))
    expected = F.cross_entropy(model(text[:, :-1]).logits.mT, text[:, 1:]).item()
    assert record(model, (text[:, :-1], text[:, 1:])).series("train_loss")[1] == pytest.approx(expected)


def test_packed_texts_are_recorded_one_by_one(record):
    model, collate = llama().eval(), hf.DataCollatorWithFlattening()
    samples = [{"input_ids": ids[:length].tolist()} for ids, length in zip(texts()["input_ids"], LENGTHS, strict=True)]
    run = record(model, torch.utils.data.DataLoader(samples, 4, collate_fn=collate))
    assert run.series("train_loss")[1] == pytest.approx(
        model(**collate(samples), use_cache=False).loss.item(), rel=1e-4
    )
    assert run.sample_ids().tolist() == torch.arange(6).repeat_interleave(LENGTHS - 1).tolist()


def test_a_decoder_classifier_without_its_padding_token_gets_the_datas(record):
    model, batch = llama("SequenceClassification", num_labels=3).eval(), ending_in_eos()
    run = record(peft.get_peft_model(model, peft.LoraConfig(task_type="SEQ_CLS")), batch)
    assert model.config.pad_token_id is None
    model.config.pad_token_id = 1
    assert run.series("train_loss")[1] == pytest.approx(model(**batch).loss.item(), rel=1e-4)


def test_a_model_that_gives_only_its_last_position_is_told_of_forward(record):
    class LastOnly(NanoGPT):
        def forward(self, idx):
            return super().forward(idx)[0]

    model, (x, y) = LastOnly(), story()[1]
    with pytest.raises(InputError, match=r"one position a sample.*forward="):
        record(model, (x, y))
    assert record(model, (x, y[:, 0])).probes["train"].task == "next-token"


@pytest.mark.parametrize("channel", [(1,), ()], ids=["paired", "would broadcast"])
def test_a_loss_of_the_users_own_gets_whole_images(record, channel):
    def dice(output, masks):
        chances = output.sigmoid()
        return 1 - 2 * (chances * masks).flatten(1).sum(1) / (chances + masks).flatten(1).sum(1)

    def distance(output, masks):
        return (output - masks).abs()

    model, x = nn.Conv2d(3, 1, 1), torch.randn(6, 3, 8, 8)
    y, loss_fn = (torch.rand(6, 1, 8, 8) < torch.rand(6, 1, 1, 1)).float(), dice if channel else distance
    run = record(model, (x, y.view(6, *channel, 8, 8)), loss_fn=loss_fn, batch_size=4)
    assert run.series("train_loss")[1] == pytest.approx(loss_fn(model(x), y).mean().item())
    assert run.series("train_accuracy")[1] == ((model(x) > 0) == y).double().mean()


def test_labels_that_no_position_has_are_refused_with_advice_that_works(record):
    model, data = nn.Linear(4, 9), (torch.randn(6, 20, 4), torch.randint(1, 9, (6, 5)))
    with pytest.raises(InputError, match=r"and batch\. If they belong to no position, as with CTC"):
        record(model, data)
    run = record(model, data, task="none")
    assert (run.probes["train"].rows, run.labels()) == (6, None)  # a transcript would give the text away
