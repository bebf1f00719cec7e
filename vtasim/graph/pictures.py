"""Turning a picture into the array that a model expects."""

from __future__ import annotations

import json
import math
import threading
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageOps, TiffImagePlugin, UnidentifiedImageError

from vtasim.errors import FileError
from vtasim.files import PathLike, note_input
from vtasim.graph.ends import input_grids
from vtasim.graph.errors import InputError, ModelError
from vtasim.graph.ir import Array
from vtasim.graph.signature import Input

_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp"),
    *(".ppm", ".pgm", ".pbm", ".pnm"),
)
_WHITE, _DEEP_WHITE = 255, 65535
#: An integer input is refused if pictures would reach fewer of its values than this.
_FEWEST_LEVELS = 32
#: Changing the filter of warnings is not safe in two threads at once.
_QUIET = threading.Lock()


class _Scaling(NamedTuple):
    """From pixels between 0 and 1 to the numbers that a model means."""

    mean: tuple[float, ...]
    std: tuple[float, ...]

    def __call__(self, pixels: Array) -> Array:
        return (pixels - self.mean) / self.std

    def span(self) -> tuple[float, float]:
        ends = self(np.array([[0.0], [1.0]]))
        return float(ends.min()), float(ends.max())


_UNIT = _Scaling((0.0,), (1.0,))
_BYTES = _Scaling((0.0,), (1 / _WHITE,))
_SIGNED = _Scaling((0.5,), (0.5,))
_IMAGENET = _Scaling((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))


@dataclass(frozen=True)
class _Grid:
    """What the integers of an input stand for: `(integer - zero_point) * scale`."""

    scale: float
    zero_point: int
    dtype: str

    def span(self) -> tuple[float, float]:
        limits = np.iinfo(self.dtype)
        low, high = ((end - self.zero_point) * self.scale for end in (limits.min, limits.max))
        return low, high

    def was_made_for(self, scaling: _Scaling) -> bool:
        low, high = self.span()
        return np.allclose((low, high), scaling.span(), rtol=0, atol=(high - low) / 20)

    def suits(self, scaling: _Scaling) -> bool:
        """Whether it holds most of what the scaling gives, in steps that are fine enough."""
        (low, high), (darkest, lightest) = self.span(), scaling.span()
        held = min(high, lightest) - max(low, darkest)
        return held >= 0.75 * (lightest - darkest) and held >= _FEWEST_LEVELS * self.scale

    def integers(self, values: Array) -> Array:
        limits, steps = np.iinfo(self.dtype), np.rint(values / self.scale) + self.zero_point
        return np.asarray(np.clip(steps, limits.min, limits.max), self.dtype)


@dataclass(frozen=True)
class Preprocessing:
    """Pixels run from 0 to 1 before `mean` and `std`. docs/evaluating.md gives their defaults.

    `crop` is the share of the largest fitting rectangle that is kept, around the centre.
    `quantisation` has the scale and zero point of each integer input that has them, by name.
    """

    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    crop: float = 1.0
    quantisation: Mapping[str, tuple[float, int]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        numbers = (*(self.mean or ()), *(self.std or ()))
        if not all(map(math.isfinite, numbers)) or 0 in (self.std or ()):
            raise InputError("mean and std must be finite, and std must not be zero")
        if not 0 < self.crop <= 1:
            raise InputError(f"crop is {self.crop}; give a share above 0 and up to 1")

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, str]) -> Preprocessing:
        """From a model's `mean`, `std` and `crop`, each as JSON, and what the importer added."""
        found: dict[str, Any] = {}
        for key in ("mean", "std", "crop"):
            try:
                if key in metadata:
                    numbers = np.array(json.loads(metadata[key]), float).ravel()
                    found[key] = numbers.item() if key == "crop" else tuple(numbers.tolist())
            except (ValueError, TypeError, RecursionError):
                raise ModelError(f"the model's metadata {key!r} must be numbers in JSON") from None
        return cls(**found, quantisation=input_grids(metadata))

    def array(self, picture: Image.Image, wanted: Input) -> Array:
        """A batch of one. A height or width that has no size yet keeps the picture's."""
        channels_last = has_channels_last(wanted)
        sizes = wanted.shape[1:3] if channels_last else wanted.shape[2:]
        channels = 1 if wanted.shape[3 if channels_last else 1] == 1 else 3
        height, width = (
            size if isinstance(size, int) else own
            for size, own in zip(sizes, picture.size[::-1], strict=True)
        )
        zoom = min(picture.width / width, picture.height / height) * self.crop
        left, top = (picture.width - width * zoom) / 2, (picture.height - height * zoom) / 2
        box = (
            max(left, 0),
            max(top, 0),
            picture.width - max(left, 0),
            picture.height - max(top, 0),
        )
        picture, white = _plain(picture, "L" if channels == 1 else "RGB")
        picture = picture.resize((width, height), Image.Resampling.BICUBIC, box)
        pixels = np.clip(np.asarray(picture).reshape(1, height, width, -1) / white, 0, 1)
        values = self._values(np.broadcast_to(pixels, (1, height, width, channels)), wanted)
        return np.ascontiguousarray(values if channels_last else values.transpose(0, 3, 1, 2))

    def scales(self, wanted: Input) -> bool:
        """Whether mean and std apply to this input."""
        return np.dtype(wanted.dtype).kind == "f" or wanted.name in self.quantisation

    def _values(self, pixels: Array, wanted: Input) -> Array:
        """What the input takes for pixels between 0 and 1, whose channels are last."""
        channels = pixels.shape[3]
        if np.dtype(wanted.dtype).kind == "f":
            usual = _IMAGENET if channels == 3 else _UNIT
            return self._scaling(usual, channels, wanted)(pixels).astype(np.float32)
        if wanted.name in self.quantisation:
            grid = _Grid(*self.quantisation[wanted.name], wanted.dtype)
            scaling = self._scaling(self._usual_for(grid, channels), channels, wanted)
            if not grid.suits(scaling):
                raise InputError(
                    f"{wanted} stands for values {_from_to(grid.span())}, and pictures give "
                    f"{_from_to(scaling.span())}; give the --mean and --std that it was made for"
                )
            return grid.integers(scaling(pixels))
        if wanted.dtype in ("int8", "bool"):
            raise InputError(
                f"{wanted} takes {wanted.dtype}, and the model gives it no scale and zero point "
                "to read a picture by; give it a .npy array"
            )
        return np.asarray(np.rint(pixels * _WHITE), np.uint8)

    def _scaling(self, usual: _Scaling, channels: int, wanted: Input) -> _Scaling:
        scaling = _Scaling(self.mean or usual.mean, self.std or usual.std)
        if not {len(scaling.mean), len(scaling.std)} <= {1, channels}:
            raise InputError(f"give mean and std one number, or one per channel of {wanted}")
        return scaling

    def _usual_for(self, grid: _Grid, channels: int) -> _Scaling:
        # An int8 grid from -1 to 1 tells nothing: it is also the symmetric one for 0 to 1.
        telling = [_BYTES, _SIGNED] if grid.dtype == "uint8" else [_BYTES]
        telling += [_IMAGENET] if channels == 3 else []
        return next(filter(grid.was_made_for, telling), _UNIT)


def _from_to(span: tuple[float, float]) -> str:
    return f"from {span[0]:.3g} to {span[1]:.3g}"


def has_channels_last(wanted: Input) -> bool:
    if len(wanted.shape) != 4 or not {1, 3} & {wanted.shape[1], wanted.shape[3]}:
        raise InputError(f"{wanted} is not a grey or colour picture; give it a .npy array")
    return wanted.shape[1] not in (1, 3)


def _plain(picture: Image.Image, mode: str) -> tuple[Image.Image, int]:
    """The picture in this mode, or as deep grey, and the value of white in it."""
    if picture.mode.startswith("I"):  # Pillow would clip 16-bit grey, not scale it.
        grey = np.asarray(picture, np.float32)
        clear = grey == picture.info.get("transparency", -1)
        return Image.fromarray(np.where(clear, np.float32(_DEEP_WHITE), grey)), _DEEP_WHITE
    if picture.has_transparency_data:
        white = Image.new("RGBA", picture.size, "white")
        picture = Image.alpha_composite(white, picture.convert("RGBA"))
    return picture.convert(mode), _WHITE


def read_picture(path: PathLike) -> Image.Image:
    """The picture the right way up, as a viewer shows it."""
    note_input(path)
    try:
        with _QUIET, warnings.catch_warnings(action="ignore"):
            file = Image.open(path, formats=_FORMATS)
        with file:
            if not (doubt := _doubt_about(file)):
                file.load()
                with _QUIET, warnings.catch_warnings(action="ignore"):
                    return ImageOps.exif_transpose(file)
    except UnidentifiedImageError:
        raise FileError(
            f"{path} is neither a picture nor an array; give {', '.join(_FORMATS)}, .npy or .npz"
        ) from None
    except Exception as error:  # Each of Pillow's decoders fails in its own way.
        raise FileError(f"cannot read {path}: {getattr(error, 'strerror', '') or error}") from None
    raise FileError(f"{path} {doubt}; save it as a PNG, or give the model's input as a .npy array")


def _doubt_about(picture: Image.Image) -> str | None:
    """What keeps the file from meaning one picture, with a known black and white."""
    # The further frames of a camera's JPEG are previews and depth maps of the first.
    if picture.format != "MPO" and getattr(picture, "is_animated", False):
        return "holds several frames or pages"
    if picture.mode == "F":
        return "holds floats, among which white has no fixed value"
    if picture.mode == "LAB":
        return "is in Lab colour"
    if isinstance(picture, TiffImagePlugin.TiffImageFile):
        tags = picture.tag_v2
        if set(tags.get(TiffImagePlugin.SAMPLEFORMAT, ())) - {1}:  # 1 is unsigned.
            return "holds signed numbers, among which black and white have no fixed values"
        if picture.mode.startswith("I"):
            if (bits := tags[TiffImagePlugin.BITSPERSAMPLE][0]) != 16:
                return f"holds {bits}-bit numbers, among which white has no fixed value"
            if tags.get(TiffImagePlugin.PHOTOMETRIC_INTERPRETATION) == 0:
                return "is a 16-bit negative"
    return None
