"""What a series' name says about it."""

import pytest

from penult.store.series import KINDS, role_from_name, score_from_name

# As Keras, Lightning, torchmetrics, the Trainer, timm, MMEngine and Ultralytics spell them.
WHOLE = {
    "loss": "val_loss val/total_loss valLoss val_loss_mean val_loss_epoch val_nll val_binary_crossentropy",
    "perplexity": "val_ppl eval_perplexity",
    "mse": "val_mse val_mean_squared_error val_MeanSquaredError",
    "rmse": "valid_rmse val_root_mean_squared_error",
    "mae": "val/MAE val_mean_absolute_error",
    "wer": "eval_wer",
    "error": "val_error val_top1_err val_error_rate",
    "f1": "val_f1 val_F1Score val_f1_score",
    "auc": "val_auc val_roc_auc val_BinaryAUROC",
    "map": "val_mAP val/map val_mAP50-95",
    "iou": "val_mIoU val_mean_io_u val/iou",
    "bleu": "eval_bleu eval_sacrebleu",
    "r2": "val_r2 val_R² val_r2_score",
    "top-k": "val_top5 eval_top3 val_acc5 val/acc@5 val_top_k_categorical_accuracy val/accuracy/top5 val_top10_acc",
    "accuracy": "val_acc eval_top1 val_acc1 val/acc@1 val_sparse_categorical_accuracy val/accuracy/top1 valid_accuracy",
}
PARTS = {
    "loss": "val/kl_loss val_dice_loss val_loss_step val_loss_ema",
    "accuracy": "val_acc_class_3",
    "map": "val_mAP50",
    "error": "val_top5_err",
}
NO_SCORES = (
    "lr val_loss_std best_val_acc loss_scale val_loss_weight laptop_count accumulate lossless top terror grad_acc"
)


@pytest.mark.parametrize(("table", "is_whole"), [(WHOLE, True), (PARTS, False)])
def test_kinds_come_from_whole_words(table, is_whole):
    expected = {name: (kind, is_whole) for kind, names in table.items() for name in names.split()}
    assert {name: score_from_name(name) for name in expected} == expected


def test_what_is_no_score_has_no_kind():
    assert not [name for name in NO_SCORES.split() if score_from_name(name)]


def test_errors_are_better_low():
    lower = {kind for kind in WHOLE if KINDS[kind].direction == "lower"}
    assert lower == {"loss", "perplexity", "mse", "rmse", "mae", "wer", "error"}


def test_roles_come_from_whole_words():
    roles = {"val/loss": "validation", "test_eval_loss": "test", "loss": "train", "interval": None, "latest": None}
    assert {name: role_from_name(name) for name in roles} == roles
