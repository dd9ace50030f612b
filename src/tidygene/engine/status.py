"""Why a value is missing."""

from enum import IntEnum


class Status(IntEnum):
    """The ``status`` column. Names are shown in lower case."""

    OK = 0
    NOT_ESTIMABLE = 1
    NO_DATA = 2
    NO_RESIDUAL_DF = 3
    CONSTANT = 4
    PERFECT_FIT = 5
    ALL_ZERO = 6
    SEPARATED = 7
    NOT_CONVERGED = 8
    TOO_FEW_GENES = 9
    NO_DESIGN = 10
    TOO_FEW_GROUPS = 11
