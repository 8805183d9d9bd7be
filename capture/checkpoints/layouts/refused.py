"""Layouts that Penult does not read, each with the way to convert it."""

from .base import CheckpointFiles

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


def refusal(files: CheckpointFiles) -> str | None:
    return next((text for pattern, text in _REFUSED.items() if files.matching(pattern)), None)
