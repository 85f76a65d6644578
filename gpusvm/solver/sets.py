"""How many working sets each problem gets in a round."""

import numpy as np

from gpusvm.backends.protocol import Progress, Wave


class SetCounts:
    def __init__(self, wave: Wave) -> None:
        self._wave = wave

    def review(self, progress: Progress) -> None:
        if self._wave.most_sets > 1:
            self._wave.divide(np.full(progress.running.size, self._wave.most_sets))
