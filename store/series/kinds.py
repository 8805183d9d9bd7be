"""Tells from the whole words of a series' name what it measures, and which way is better."""

import re
from functools import lru_cache
from typing import Literal, NamedTuple

from ...common.step_names import words_of
from .roles import role_from_name

Direction = Literal["lower", "higher"]


class ScoreKind(NamedTuple):
    direction: Direction
    spellings: str  # a pattern over the name's words, joined by spaces


_TOP_K = r"(?:top ?|acc |accuracy |at )(?:k|[2-9]|[1-9]\d+)"
# The first that matches counts: `dice_loss` is a loss, and `top1_error` an error.
KINDS = {
    "loss": ScoreKind("lower", r"loss|nll|cross ?entropy|log ?loss|bce|ce|bpc|bpb"),
    "perplexity": ScoreKind("lower", r"ppl|perplexity"),
    "rmse": ScoreKind("lower", r"rmse|root mean squared? error"),
    "mse": ScoreKind("lower", r"mse|mean squared? error"),
    "mape": ScoreKind("lower", r"s?mape|mean absolute percentage error"),
    "mae": ScoreKind("lower", r"mae|mean absolute error"),
    "wer": ScoreKind("lower", r"wer|word error rate"),
    "cer": ScoreKind("lower", r"cer|char(?:acter)? error rate"),
    "error": ScoreKind("lower", r"(?:err|errors?)(?: rate)?"),
    "f1": ScoreKind("higher", r"f 1|f ?score|f ?measure|f ?beta"),
    "auc": ScoreKind("higher", r"(?:roc ?|pr ?)?auc(?: roc| pr)?|auroc|auprc"),
    "map": ScoreKind("higher", r"(?:m ?ap|ap|average precision)(?: 50 95| 0 5 0 95)?"),
    "iou": ScoreKind("higher", r"(?:m ?)?io ?u|jaccard(?: index)?"),
    "dice": ScoreKind("higher", r"m?dice"),
    "bleu": ScoreKind("higher", r"(?:sacre ?)?bleu"),
    "rouge": ScoreKind("higher", r"rouge(?: ?l(?: ?sum)?)?"),
    "r2": ScoreKind("higher", r"r 2|r ?squared"),
    "correlation": ScoreKind("higher", r"mcc|(?:matthews|pearsonr?|spearmanr?)(?: correlation| corr)?"),
    "precision": ScoreKind("higher", r"precision"),
    "recall": ScoreKind("higher", r"recall"),
    "top-k": ScoreKind("higher", rf"(?:accuracy |acc )?{_TOP_K}(?: accuracy| acc)?"),
    "accuracy": ScoreKind("higher", r"accuracy|acc|top 1|exact match"),
}
_PATTERNS = {kind: re.compile(rf"\b(?:{entry.spellings})\b") for kind, entry in KINDS.items()}
# These make something else of a score: its spread, its running best, its weight in a sum.
_NOT_SCORES = re.compile(
    r"\b(std|stddev|stderr|sd|sem|var|variance|min|max|best|scale|scaler|weight|lambda|gap|diff|delta|neg|grad|count"
    r"|time|runtime)\b"
)
# These leave it the whole score, where any other word makes it a part or a variant.
_PLAIN = re.compile(
    r"\b(total|overall|mean|avg|average|epoch|metrics?|score|sparse|categorical|binary|multiclass|top 1|acc 1|accuracy"
    r"|acc|at 1)\b"
)


class NamedScore(NamedTuple):
    kind: str
    is_whole: bool  # `val_loss` and `val/total_loss`, but not `val/kl_loss` or `val_loss_step`


@lru_cache(maxsize=4096)
def score_from_name(name: str) -> NamedScore | None:
    """None for a series that is no known score, such as `lr` or `val_loss_std`."""
    text = " ".join(words_of(name.replace("²", "2")))
    if _NOT_SCORES.search(text):
        return None
    for kind, pattern in _PATTERNS.items():
        if pattern.search(text):
            rest = pattern.sub("", _PLAIN.sub("", text) if kind == "accuracy" else text)
            return NamedScore(kind, all(role_from_name(word) for word in _PLAIN.sub("", rest).split()))
    return None
