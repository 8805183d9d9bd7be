"""The networks. Each takes one tensor and returns logits, or a regression's values."""

import torch
from torch import nn

from .rows import TEXT_WORDS, TOKENS, WORDS
from .trainings import BOOKS, PRETRAINED, Training


def _layers(training: Training, shape: torch.Size, outputs: int) -> nn.Module:
    layers: list[nn.Module] = []
    convolutions = 2 if training.model == "cnn" else 0
    for width in training.widths[:convolutions]:
        layers += [nn.Conv2d(shape[0], width, 3, padding=1), nn.MaxPool2d(2)]
        layers += [nn.BatchNorm2d(width)] * training.batch_norm + [nn.ReLU()]
        shape = torch.Size([width, shape[1] // 2, shape[2] // 2])
    layers.append(nn.Flatten())
    units = shape.numel()
    for width in training.widths[convolutions:]:
        layers += [nn.Linear(units, width)] + [nn.BatchNorm1d(width)] * training.batch_norm + [nn.ReLU()]
        layers += [nn.Dropout(training.dropout)] * bool(training.dropout)
        units = width
    model = nn.Sequential(*layers, nn.Linear(units, outputs))
    for layer in model:
        if training.init and isinstance(layer, nn.Linear):
            nn.init.trunc_normal_(layer.weight, std=training.init, a=-2 * training.init, b=2 * training.init)
            nn.init.zeros_(layer.bias)
    return model.to(memory_format=torch.channels_last)


class Text(nn.Module):
    """A text classifier or a language model, from scratch."""

    def __init__(self, training: Training, outputs: int) -> None:
        super().__init__()
        width, hidden = training.widths
        self.kind, self.causal = training.model, training.data in BOOKS
        self.words = nn.Embedding(WORDS if self.causal else TEXT_WORDS, width)
        self.places = nn.Parameter(torch.zeros(TOKENS, width))
        nn.init.normal_(self.words.weight, std=0.1)
        if self.kind == "textcnn":
            self.body: nn.Module = nn.Conv1d(width, width, 3, padding=1)
        elif self.kind == "gru":
            self.body = nn.GRU(width, width, batch_first=True)
        elif self.kind == "transformer":
            self.body = nn.TransformerEncoderLayer(width, 4, 2 * width, 0.0, batch_first=True)
        self.hidden = nn.Sequential(nn.Dropout(training.dropout), nn.Linear(width, hidden), nn.ReLU())
        self.head = nn.Linear(hidden, WORDS if self.causal else outputs)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        values, length = self.words(tokens), tokens.shape[1]
        if self.kind == "textcnn":
            return self.head(self.hidden(self.body(values.mT).relu().amax(2)))
        if self.kind == "gru":
            values = self.body(values)[0]
        elif self.kind == "transformer":
            mask = nn.Transformer.generate_square_subsequent_mask(length) if self.causal else None
            values = self.body(values + self.places[:length], mask)
        if not self.causal:
            real = (tokens > 0)[..., None]
            values = (values * real).sum(1) / real.sum(1)
        return self.head(self.hidden(values))


class Pretrained(nn.Module):
    def __init__(self, kind: str, outputs: int) -> None:
        super().__init__()
        self.kind = kind
        if kind == "resnet":
            import timm

            self.network = timm.create_model(f"hf-hub:{PRETRAINED[kind]}", pretrained=True, num_classes=outputs)
            self.network.to(memory_format=torch.channels_last)
            return
        import transformers

        if kind == "gpt2":
            self.network = transformers.AutoModelForCausalLM.from_pretrained(PRETRAINED[kind])
        else:
            self.network = transformers.AutoModelForSequenceClassification.from_pretrained(
                PRETRAINED[kind], num_labels=outputs
            )
        # Updating the word embeddings would take a third of the time.
        self.network.get_input_embeddings().requires_grad_(False)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        if self.kind == "resnet":
            return self.network(nn.functional.interpolate(inputs, 64, mode="bilinear").expand(-1, 3, -1, -1))
        return self.network(inputs, attention_mask=None if self.kind == "gpt2" else inputs > 0).logits


def build(training: Training, shape: torch.Size, outputs: int) -> nn.Module:
    if training.model in PRETRAINED:
        return Pretrained(training.model, outputs).train()
    return _layers(training, shape, outputs) if training.model in ("mlp", "cnn") else Text(training, outputs)
