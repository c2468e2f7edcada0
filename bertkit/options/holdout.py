"""The options of a script that holds rows out when it has no dev file."""

import dataclasses

from .fields import Options, option


@dataclasses.dataclass
class HoldoutOptions(Options):
    holdout_seed: int | None = option(
        None, "Chooses the rows held out if there is no dev file. Default: --seed.", remembered=True
    )
