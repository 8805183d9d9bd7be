"""Every checkpoint layout, as one function each. The first that claims a path reads it.

A function returns None to pass the path on. It raises InputError with a clause ("it is ...: do ...") to refuse it;
any other error counts as damage.
"""

import json
import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from fnmatch import fnmatch
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

from ...common.errors import InputError
from . import hugging_face, timm_archives
from .checkpoint import NOT_PLAIN, Checkpoint
from .distributed import read_distributed
from .errors import reading
from .names import epoch_in, updates_in
from .pickles import fields, plain_settings
from .tensors import read_safetensors
from .torch_files import is_torch_file, read_torch_file
from .wrappers import (
    AVERAGED,
    EPOCH_KEYS,
    RAW,
    UPDATE_KEYS,
    find_count,
    find_weights,
    is_module,
    module_weights,
    name_choices,
    names_an_average,
)

_TORCH_FILES = ("*.pt", "*.pth", "*.ckpt", "*.pth.tar", "*.pt.tar", "*.ckpt.tar")
# What frameworks keep beside checkpoints. Any other file without weights is told by its contents.
_SIDE_FILES = re.compile(
    r"^(optimizer|scheduler|scaler|rng_state|random_states|training_args|sampler|custom_checkpoint|meta)(_\d+)?\.\w+$"
    r"|^\.|^(tmp|recovery_tmp|recovery-\d+-\d+)\.pth\.tar$|\.(tmp|part|partial|lock|bak)$"
)
_TO_STATE_DICT = "load it into the PyTorch model and save that with torch.save(model.state_dict(), path)"
_TO_ACTIVATIONS = "save its activations as arrays and use `penult import`"
# By a pattern that the name of the file, or of an entry of the folder, matches.
_REFUSED = {
    "*zero_pp_rank_*": "a DeepSpeed ZeRO checkpoint: convert it with the zero_to_fp32.py beside it",
    "zero_to_fp32.py": "a DeepSpeed ZeRO checkpoint: convert it with the zero_to_fp32.py in it",
    "mp_rank_*": "a Megatron or DeepSpeed model-parallel checkpoint: merge its ranks into one state dict",
    "*.distcp": "a distributed checkpoint without its .metadata, which is written last: let its writer finish",
    "*.data-*-of-*": f"a TensorFlow checkpoint: {_TO_ACTIVATIONS}",
    "saved_model.pb": f"a TensorFlow SavedModel: {_TO_ACTIVATIONS}",
    "*.keras": f"a Keras model: {_TO_ACTIVATIONS}",
    "*.h5": f"an HDF5 file, such as Keras saves: {_TO_ACTIVATIONS}",
    "*.hdf5": f"an HDF5 file, such as Keras saves: {_TO_ACTIVATIONS}",
    "*.msgpack": f"a Flax checkpoint: {_TO_ACTIVATIONS}",
    "_CHECKPOINT_METADATA": f"an Orbax checkpoint: {_TO_ACTIVATIONS}",
    "*.onnx": f"an ONNX graph: {_TO_ACTIVATIONS}",
    "*.gguf": f"a GGUF file: {_TO_STATE_DICT}",
    "*.pt2": f"a torch.export program: {_TO_STATE_DICT}",
    "*.nemo": f"a NeMo archive: {_TO_STATE_DICT}",
    "*.npz": f"a NumPy archive: if it holds weights, {_TO_STATE_DICT}; if activations, use `penult import`",
}


class Source:
    """A file or folder that may be a checkpoint."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.is_folder = path.is_dir()
        self.names = sorted(entry.name for entry in path.iterdir()) if self.is_folder else [path.name]

    def matching(self, patterns: Iterable[str]) -> list[str]:
        return [name for pattern in patterns for name in self.names if fnmatch(name, pattern)]

    @cached_property
    def contents(self) -> Any:
        """What `torch.save` put in the file."""
        return read_torch_file(self.path)

    def json(self, name: str) -> dict[str, Any]:
        """A JSON file of the folder, or nothing if it is absent."""
        return json.loads((self.path / name).read_bytes()) if name in self.names else {}


Reader = Callable[[Source], Checkpoint | None]


class Layout(NamedTuple):
    read: Reader
    files: tuple[str, ...]  # patterns for the name of a file
    folders_with: tuple[str, ...]  # patterns for an entry of a folder


LAYOUTS: list[Layout] = []


def layout(*, files: tuple[str, ...] = (), folders_with: tuple[str, ...] = ()) -> Callable[[Reader], Reader]:
    def register(read: Reader) -> Reader:
        LAYOUTS.append(Layout(read, files, folders_with))
        return read

    return register


@layout(folders_with=("adapter_model.safetensors", "adapter_model.bin", "adapter_config.json"))
def peft_adapter(source: Source) -> Checkpoint:
    config, files = source.json("adapter_config.json"), source.matching(["adapter_model.safetensors", "*r_model.bin"])
    if not config or not files:
        raise ValueError("the adapter's weights or its adapter_config.json are missing")
    weights = _tensors_of(source.path / files[0])
    build = partial(hugging_face.build_adapted, source.path, config, weights)
    return _trainer_checkpoint(source, Checkpoint(source.path, {RAW: weights}, is_adapter=True, build=build))


@layout(folders_with=("*.safetensors.index.json", "*.bin.index.json"))
def shards(source: Source) -> Checkpoint:
    index = source.matching(["*.safetensors.index.json", "*.bin.index.json"])[0]
    weight_map = source.json(index)["weight_map"]
    weights: dict[str, Any] = {}
    for name in sorted(set(weight_map.values())):
        if name not in source.names:
            raise ValueError(f"its shard {name} is missing")
        weights |= _tensors_of(source.path / name)
    if absent := weight_map.keys() - weights.keys():
        raise ValueError(f"no shard holds {min(absent)}")
    return _model_folder(source, weights)


@layout(folders_with=("*-of-[0-9]*.safetensors", "*-of-[0-9]*.bin"))
def shards_without_index(source: Source) -> Checkpoint:
    raise ValueError("it has shards but not their index")


@layout(folders_with=("model.safetensors", "pytorch_model.bin"))
def hugging_face_folder(source: Source) -> Checkpoint:
    name = source.matching(["model.safetensors", "pytorch_model.bin"])[0]
    return _model_folder(source, _tensors_of(source.path / name))


@layout(folders_with=(".metadata", "pytorch_model_fsdp_0"))
def distributed(source: Source) -> Checkpoint:
    if ".metadata" not in source.names:  # Accelerate keeps the model's shards in a folder of their own
        weights = _wrapped(source.path, read_distributed(source.path / "pytorch_model_fsdp_0")).weights
        return _model_folder(source, dict(weights[RAW]))
    contents = read_distributed(source.path)
    if "meta.pt" in source.names:  # Lightning keeps everything but the tensors there
        contents = dict(fields(read_torch_file(source.path / "meta.pt"))) | contents
    source.contents = contents
    return lightning(source) or _wrapped(source.path, contents)


@layout(files=("*.safetensors",))
def safetensors_file(source: Source) -> Checkpoint:
    weights, metadata = read_safetensors(source.path)
    return _counted(Checkpoint(source.path, name_choices({"": weights})), metadata)


@layout(files=_TORCH_FILES)
def lightning(source: Source) -> Checkpoint | None:
    contents = fields(source.contents)
    if "pytorch-lightning_version" not in contents or "global_step" not in contents:
        return None
    step = updates = int(contents["global_step"])
    loop = fields(fields(contents.get("loops")).get("fit_loop"))
    # Under manual optimisation `global_step` counts the calls of every optimiser, while loggers count batches.
    if fields(fields(loop.get("epoch_loop.manual_optimization.optim_step_progress")).get("total")).get("completed"):
        updates = int(loop["epoch_loop.batch_progress"]["total"]["processed"])
    checkpoint = _wrapped(source.path, contents)
    if "current_model_state" in contents:  # the WeightAveraging callback, which also validates the average
        weights = {RAW: checkpoint.weights["current_model_state"], AVERAGED: checkpoint.weights["state_dict"]}
        checkpoint = replace(checkpoint, weights=weights, evaluated=AVERAGED)
    saved = contents.get("hyper_parameters")
    arguments = dict.fromkeys(fields(saved), NOT_PLAIN) | plain_settings(saved)
    checkpoint = replace(
        checkpoint, framework="lightning", unit="update", step=step, updates=updates, arguments=arguments
    )
    if not fields(loop.get("epoch_loop.batch_progress")).get("is_last_batch"):
        return checkpoint
    # `epoch` is the one under way, or the next one once the training has ended.
    return replace(checkpoint, epochs_completed=loop["epoch_progress"]["current"]["ready"])


@layout(files=_TORCH_FILES)
def timm_archive(source: Source) -> Checkpoint | None:
    contents = fields(source.contents)
    # PyTorch's own ImageNet example writes the same keys but for `version`, and its models are torchvision's.
    if not {"arch", "epoch", "state_dict", "version"} <= contents.keys():
        return None
    checkpoint, arguments = _wrapped(source.path, contents), plain_settings(contents.get("args"))
    return replace(
        checkpoint,
        framework="timm",
        evaluated=AVERAGED if AVERAGED in checkpoint.weights else RAW,
        unit="epoch",
        epochs_completed=int(contents["epoch"]) + 1,
        step=None if source.path.name.startswith("recovery-") else int(contents["epoch"]),
        build=partial(timm_archives.build, str(contents["arch"]), arguments, checkpoint.weights[RAW]),
        preprocessing=partial(timm_archives.preprocessing, arguments),
        class_order=partial(timm_archives.class_order, arguments),
    )


@layout(files=_TORCH_FILES)
def torch_file(source: Source) -> Checkpoint:
    return _wrapped(source.path, source.contents)


def _wrapped(path: Path, contents: Any) -> Checkpoint:
    found = find_weights(contents)
    modules = {name: value for name, value in found.items() if is_module(value)}
    state_dicts = {name: value for name, value in found.items() if name not in modules}
    if state_dicts or not modules:
        return _counted(Checkpoint(path, name_choices(state_dicts)), contents)
    weights = name_choices({name: module_weights(module) for name, module in modules.items()})
    return _counted(Checkpoint(path, weights, pickled=min(modules, key=names_an_average)), contents)


def _counted(checkpoint: Checkpoint, contents: Any) -> Checkpoint:
    """What a checkpoint says of itself comes before its name, since copies such as `last.pt` have only that."""
    epoch, updates = find_count(contents, EPOCH_KEYS), find_count(contents, UPDATE_KEYS)
    return replace(
        checkpoint,
        epoch=epoch_in(checkpoint.path.name) if epoch is None else epoch,
        updates=updates_in(checkpoint.path.name) if updates is None else int(updates),
    )


def _tensors_of(path: Path) -> dict[str, Any]:
    if path.suffix == ".safetensors":
        return read_safetensors(path)[0]
    return dict(_wrapped(path, read_torch_file(path)).weights[RAW])


def _model_folder(source: Source, weights: dict[str, Any]) -> Checkpoint:
    checkpoint, config = Checkpoint(source.path, {RAW: weights}), source.json("config.json")
    if "model_type" in config:
        checkpoint = replace(
            checkpoint,
            framework="transformers",
            build=partial(hugging_face.build, config, weights),
            class_order=partial(hugging_face.class_order, config),
        )
    return _trainer_checkpoint(source, checkpoint)


def _trainer_checkpoint(source: Source, checkpoint: Checkpoint) -> Checkpoint:
    """Adds what the Trainer saves beside any model's weights."""
    if source.matching(["preprocessor_config.json"]):
        settings = source.json("preprocessor_config.json")
        checkpoint = replace(checkpoint, preprocessing=partial(hugging_face.preprocessing, source.path, settings))
    state, named = source.json("trainer_state.json"), re.fullmatch(r"checkpoint-(\d+)", source.path.name)
    # A final model's state gives the last step even when `load_best_model_at_end` put earlier weights beside it.
    if "global_step" in state and (named or not state.get("best_model_checkpoint")):
        step = int(state["global_step"])
    elif named and (checkpoint.framework == "transformers" or checkpoint.is_adapter):
        step = int(named[1])
    else:
        return _counted(checkpoint, {})
    epoch = find_count(state, ("epoch",))
    return replace(
        checkpoint,
        framework="transformers",
        unit="update",
        step=step,
        updates=step,
        epoch=epoch,
        epochs_completed=epoch,
    )


def is_checkpoint_file(path: Path) -> bool:
    """Whether a file of a folder is meant as a checkpoint, sound or not."""
    name = path.name
    if _SIDE_FILES.search(name) or not (path.is_file() or (path.is_symlink() and not path.exists())):
        return False
    if any(fnmatch(name, pattern) for known in LAYOUTS for pattern in known.files):
        return True
    return bool(re.search(r"\d|model|weights|checkpoint|ckpt", name, re.I)) and path.exists() and is_torch_file(path)


def own_files(source: Source) -> list[str]:
    """The entries that make a folder one checkpoint."""
    return source.matching(pattern for known in LAYOUTS for pattern in known.folders_with)


def refusal(source: Source) -> str | None:
    """The name of a layout that Penult does not read, and the way to convert it."""
    return next((text for pattern, text in _REFUSED.items() if source.matching([pattern])), None)


def read_checkpoint(path: Path) -> Checkpoint:
    """Read everything but the tensors. Raises CheckpointError."""
    with reading(path):
        source = Source(path)
        claiming = [
            known for known in LAYOUTS if source.matching(known.folders_with if source.is_folder else known.files)
        ]
        if not claiming:
            if refused := refusal(source):
                raise InputError(f"it is {refused}")
            if source.is_folder:
                return _one_file_in(source)
            claiming = [known for known in LAYOUTS if known.files == _TORCH_FILES]
        return next(checkpoint for known in claiming if (checkpoint := known.read(source)))


def _one_file_in(source: Source) -> Checkpoint:
    """A folder for each step, such as `epoch_3/model.pt`."""
    files = [read_checkpoint(source.path / name) for name in source.names if is_checkpoint_file(source.path / name)]
    files = [checkpoint for checkpoint in files if checkpoint.weights]
    if not files:
        raise ValueError("it holds no weights")
    if len(files) > 1:
        raise InputError(
            f"it holds several files of weights ({', '.join(found.path.name for found in files[:4])}): name those "
            f"of one model, as in {source.path.parent / '*' / files[0].path.name}"
        )
    counts = {"epoch": files[0].epoch, "step": files[0].updates}
    return _counted(replace(files[0], path=source.path), counts)
