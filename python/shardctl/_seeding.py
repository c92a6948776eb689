"""Seeds a worker's global generators for each call, so that a run repeats and resumes whichever process takes it."""

import random
import sys

import numpy as np

_CALLS_WATCHED = 256
_LEAST_GROUP = 16  # only quick calls come so many at a time


def share_with_albumentations() -> None:
    """Each of its objects has generators of its own, which would repeat their numbers in every process."""
    if albumentations := sys.modules.get("albumentations"):
        generator = np.random.Generator(np.random.mtrand._rand._bit_generator)
        for base in albumentations.BasicTransform, albumentations.BaseCompose:
            base.random_generator = property(lambda _: generator, lambda *_: None)
            base.py_random = property(lambda _: random, lambda *_: None)


class Seeder:
    """Seeding random and NumPy costs more than a quick function does, so it is left out while no call draws from them.

    A group of calls that has drawn after all is run again.
    """

    def __init__(self) -> None:
        self._has_drawn, self._calls_to_watch, self._is_waiting = False, _CALLS_WATCHED, False
        self._seeds = 0, 0

    def begin_group(self, calls: int) -> None:
        self._is_waiting = not self._has_drawn and not self._calls_to_watch and calls >= _LEAST_GROUP
        if self._is_waiting:
            self._seed_slow_generators()

    def before_call(self, seed: int, is_picture: bool) -> None:
        if torch := sys.modules.get("torch"):
            torch.default_generator.manual_seed(seed)
        if not self._is_waiting:
            # torch takes the low half, and would draw the same bits as NumPy. Saved states expect that of pictures.
            self._seeds = seed, seed % 2**32 if is_picture else seed >> 32
            self._seed_slow_generators()

    def after_call(self) -> None:
        if self._calls_to_watch and not self._has_drawn:
            self._has_drawn, self._calls_to_watch = self._have_moved(), self._calls_to_watch - 1

    def must_repeat_group(self) -> bool:
        if self._is_waiting:
            self._has_drawn = self._have_moved()
        return self._is_waiting and self._has_drawn

    def _seed_slow_generators(self) -> None:
        random.seed(self._seeds[0])
        np.random.seed(self._seeds[1])

    def _have_moved(self) -> bool:
        now = random.random(), np.random.random()
        self._seed_slow_generators()
        return now != (random.random(), np.random.random())
