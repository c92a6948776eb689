"""What the results of a transform are padded with. The rules are those of internal/output/pad_values.go."""

from collections.abc import Mapping

from ._native import Error


def _names_of(tensor: str) -> list[str]:
    return [tensor, tensor.removesuffix(".gz").removesuffix(".npy"), tensor.removeprefix("npz.")]


def _is_sound(tensor: str) -> bool:
    return tensor == "audio" or tensor.removesuffix(".gz").rpartition(".")[2] == "wav"


class PadValues:
    def __init__(self, setting: float | Mapping[str, float]) -> None:
        self._named, self._others = (setting, 0.0) if isinstance(setting, Mapping) else ({}, setting)

    def of(self, tensor: str) -> float:
        named = (self._named[name] for name in _names_of(tensor) if name in self._named)
        return next(named, 0 if _is_sound(tensor) else self._others)

    def check_used(self, padded: list[str]) -> None:
        for name in self._named:
            if not any(name in _names_of(tensor) for tensor in padded):
                raise Error(f'pad_value names "{name}", and the tensors that are padded are {padded}')
        if self._others and padded and all(map(_is_sound, padded)):
            raise Error(
                "one number as pad_value does not apply to sound, and nothing else is padded "
                f'(give it under the name "{padded[0]}")'
            )
