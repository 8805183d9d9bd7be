from .correlation import correlate as correlate
from .embedding import embed as embed
from .embedding import trajectory as trajectory
from .measure import metrics as metrics
from .verdict import best_step as best_step
