"""Encoders turn an observation into a feature vector. All of their preprocessing is part of the exported graph."""

from matchfit_train.encoders.base import InputEncoder
from matchfit_train.encoders.cells import CellEncoder
from matchfit_train.encoders.hfo import GeometryEncoder, GoalieEncoder, HFOEncoder
from matchfit_train.encoders.image import ImageEncoder
from matchfit_train.encoders.padded import PaddedEncoder
from matchfit_train.encoders.vector import OneHotEncoder, VectorEncoder

# By `InputSpec.modality`.
ENCODERS: dict[str, type[InputEncoder]] = {
    "vector": VectorEncoder,
    "discrete": OneHotEncoder,
    "image": ImageEncoder,
    "hfo_geometry": GeometryEncoder,
    "hfo": HFOEncoder,
    "hfo_goalie": GoalieEncoder,
    "hfo_padded": PaddedEncoder,
    "cells": CellEncoder,
}
