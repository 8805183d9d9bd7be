"""The names that frameworks give to the folder of one step."""

import re

STEP_FOLDER = re.compile(
    r"((.*[-_.])?(checkpoint|ckpt|snapshot|epoch|ep|steps?|iter|iteration|update)[-_= ]?\d+([-_.].*)?|\d+|.*\.ckpt)",
    re.I,
)
