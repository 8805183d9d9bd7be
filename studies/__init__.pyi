from .data.datasets import load_dataset as load_dataset
from .data.image_data import ImageData as ImageData
from .data.image_folders import image_folder as image_folder
from .study import run_study as run_study
from .variants import Noise as Noise
from .variants import PermuteBytes as PermuteBytes
from .variants import ShuffleBytes as ShuffleBytes
