"""Errors that training raises."""

from matchfit.errors import MatchfitError


class DivergenceError(MatchfitError):
    def __init__(self) -> None:
        super().__init__(
            "the loss is no longer finite, so training stopped at its last good checkpoint; lower the learning rate"
        )
