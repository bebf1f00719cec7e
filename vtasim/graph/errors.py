from vtasim.errors import InputError, ModelError

#: What code trips over if a saved model's fields do not agree.
DAMAGE = ValueError, TypeError, LookupError, AttributeError, ArithmeticError, AssertionError


class AccuracyError(InputError):
    """A model cannot come as near to float as was asked, or an input is beyond where it holds."""


class AccuracyWarning(UserWarning):
    """A model's outputs are far from the float model's, or its inputs far beyond calibration."""


class UnknownPinError(InputError):
    """A pin names no layer of the model."""


def malformed(part: object, error: Exception) -> ModelError:
    return ModelError(f"{part} is malformed ({error}); compile the model again")


def require(condition: object, complaint: str) -> None:
    """For converters and shape rules. The importer adds the node's name to the complaint."""
    if not condition:
        raise ValueError(complaint)
