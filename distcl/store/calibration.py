"""A run's calibration, which turns its logits into confidences and decides when to answer "unknown"."""

import math
from bisect import bisect_right
from dataclasses import asdict, dataclass

from distcl.errors import InputError
from distcl.store.file_names import CALIBRATION
from distcl.store.folder import Folder


@dataclass(frozen=True)
class Calibration:
    state: str
    """The key of the state that it was measured on."""
    temperature: float
    unknown_score: str
    scores: list[float]
    """The `unknown_score` of each held-out image, sorted."""

    def familiarity(self, score: float) -> float:
        """A conformal p-value: an image like the held-out ones falls at or below p with a chance of at most p."""
        return (1 + bisect_right(self.scores, score)) / (1 + len(self.scores))

    def check_rate(self, false_alarms: float) -> None:
        if false_alarms < (least := self.familiarity(-math.inf)):
            raise InputError(
                f"--unknown cannot be {100 * false_alarms:g}%. The run has {len(self.scores)} held-out images, "
                f"which allow no less than {math.ceil(10_000 * least) / 100:g}%."
            )

    def write(self, folder: Folder) -> None:
        folder.write_json(CALIBRATION, asdict(self))

    @classmethod
    def read(cls, folder: Folder, state: str) -> "Calibration | None":
        stored = folder.read_as(CALIBRATION, lambda document: cls(**document))
        return stored if stored and stored.state == state else None
