from vtasim.errors import InputError


class AccuracyError(InputError):
    """A model cannot come as near to float as was asked, or an input is beyond where it holds."""


class AccuracyWarning(UserWarning):
    """A model's outputs are far from the float model's, or its inputs far beyond calibration."""


def require(condition: object, complaint: str) -> None:
    """For converters and shape rules. The importer adds the node's name to the complaint."""
    if not condition:
        raise ValueError(complaint)
