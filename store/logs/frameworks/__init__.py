"""How each framework numbers its log, and what it declares about its series."""

from .by_epoch import Timm, Ultralytics
from .lightning import Lightning
from .mmengine import MMEngine
from .plain import Framework
from .trainer import HuggingFaceTrainer

# The first that knows a log as its own reads it.
FRAMEWORKS = {
    "transformers": HuggingFaceTrainer(),
    "mmengine": MMEngine(),
    "timm": Timm(),
    "ultralytics": Ultralytics(),
    "lightning": Lightning(),
    "plain": Framework(),
}

__all__ = ["FRAMEWORKS", "Framework"]
