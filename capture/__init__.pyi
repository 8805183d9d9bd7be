from .checkpoints import find_checkpoint_folders as find_checkpoint_folders
from .checkpoints import load_tensors as load_tensors
from .lightning_callback import LightningRecorder as LightningRecorder
from .recorder import Recorder as Recorder
from .replaying import Replayed as Replayed
from .replaying import replay as replay
from .trainer_callback import TrainerRecorder as TrainerRecorder
