"""What the common exporters write about the pictures that a model takes."""

from collections.abc import Callable, Iterator

from vtasim.data.metadata import Entry, Metadata, entries_in, numbers_in, plain
from vtasim.data.scaling import (
    BYTES,
    IMAGENET,
    SIGNED,
    UNIT,
    WHITE,
    Numbers,
    Scaling,
    Statement,
    are_alike,
    stated,
)
from vtasim.errors import ModelError

_OF_PIXELS = r"((image|img|pixel|input|norm|(normali|standardi)[sz][a-z]+|preprocess(ing|or)?)_)*"
_MEAN, _STD = f"{_OF_PIXELS}means?", f"{_OF_PIXELS}std(s|_?dev)?"
_RANGE = "image_nominalpixelrange|(input|pixel)_range"
_ORDER = (
    "image_bitmappixelformat|input_space|colou?r_mode"
    "|(input_)?(colou?r|channel|pixel)_(order|format|space)"
)
_OPENVINO = "(model_info_)?"
_WHITES = {"none": WHITE, "scale_to_unit": 1}
_STUDIO_BLACK, _STUDIO_RANGE = 16, 235 - 16
_PIXEL_RANGES = {
    "nominalrange_0_255": BYTES,
    "normalized_0_1": UNIT,
    "normalized_1_1": SIGNED,
    "nominalrange_16_235": Scaling((-_STUDIO_BLACK / _STUDIO_RANGE,), (1 / _STUDIO_RANGE,)),
}
#: Caffe's means are within this share of ImageNet's.
_ROUGHLY = 0.03
_ORDERS = {
    f"{order.lower()}{rest}": order for order in ("RGB", "BGR") for rest in ("", "8", "a8")
} | dict.fromkeys(("gray8", "gray", "grey", "grayscale", "l", "srgb"), "RGB")


def scaling_in(metadata: Metadata) -> Statement:
    """Either half is None if the metadata does not give it."""
    found = [*_mean_and_std(metadata), *_openvino(metadata)]
    for other in found[1:]:
        if not other.agrees_with(found[0]):
            raise ModelError(
                f"{found[0].source} and {other.source} scale pictures differently; "
                "give the right --mean and --std"
            )
    if found:
        return found[0]
    author = next(entries_in(metadata, "author"), None)
    if author and plain(str(author.value)) == "ultralytics":
        return Statement(UNIT.mean, UNIT.std, "the model's metadata, as an Ultralytics export")
    return Statement(None, None, "")


def _source(*entries: Entry | None) -> str:
    return f"the model's metadata ({', '.join(entry.key for entry in entries if entry)})"


def _only(
    metadata: Metadata,
    pattern: str,
    meaning: Callable[[Entry], Numbers] = Entry.numbers,
    way_out: str = "give the right --mean, --std and --channels",
) -> Entry | None:
    """The first of those keys, if the others mean the same."""
    entries = list(entries_in(metadata, pattern))
    for other in entries[1:]:
        if other != entries[0] and not are_alike(meaning(entries[0]), meaning(other)):
            raise ModelError(f"{_source(entries[0], other)} disagrees; {way_out}")
    return entries[0] if entries else None


def _switch(metadata: Metadata, pattern: str) -> Entry | None:
    return _only(metadata, pattern, lambda entry: (entry.is_true(),))


def _mean_and_std(metadata: Metadata) -> Iterator[Statement]:
    """Ours, timm's and Hugging Face's, after a factor or ONNX's range has scaled the pixels."""
    mean, std = _only(metadata, _MEAN), _only(metadata, _STD)
    normalises, rescales = _switch(metadata, "do_normalize"), _switch(metadata, "do_rescale")
    factor = _only(metadata, "rescale_factor")
    extent = _only(metadata, _RANGE, lambda entry: _scaling_to(entry).span())
    nominal = _scaling_to(extent) if extent else None
    if (offset := _switch(metadata, "rescale_offset")) and offset.is_true():
        raise offset.unreadable("false")
    white, said_by = None, None
    if rescales and not rescales.is_true():
        white, said_by = float(WHITE), rescales
    elif factor:
        white, said_by = WHITE * factor.positive_number(), factor
    elif rescales:
        white, said_by = 1.0, rescales
    elif nominal in (UNIT, BYTES) and (mean or std):
        white, said_by = nominal.span()[1], extent
    if nominal and said_by is not extent:
        yield Statement(nominal.mean, nominal.std, _source(extent))
    is_normalised = normalises.is_true() if normalises else bool(mean or std)
    if is_normalised and (mean or std):
        halves = (half.numbers() if half else None for half in (mean, std))
        yield stated(next(halves), next(halves), _source(mean, std, said_by), white)
    elif white and not is_normalised:
        yield stated(UNIT.mean, UNIT.std, _source(said_by, normalises), white)


def _scaling_to(extent: Entry) -> Scaling:
    """ONNX's name for a range, or the values of black and white."""
    ends = numbers_in(extent.value) or ()
    if len(ends) != 2 or ends[0] >= ends[1]:
        return extent.choice(_PIXEL_RANGES)
    black, white = ends
    return Scaling((-black / (white - black) or 0.0,), (1 / (white - black),))


def _openvino(metadata: Metadata) -> Iterator[Statement]:
    """Its Model API leaves out a step that it has no numbers for, and counts from 0 to 255."""
    mean, scale = (_only(metadata, f"{_OPENVINO}{half}_values") for half in ("mean", "scale"))
    if not (mean or scale):
        return
    mode = _only(metadata, f"{_OPENVINO}intensity_mode", lambda entry: (entry.choice(_WHITES),))
    white = mode.choice(_WHITES) if mode else WHITE
    halves = mean.numbers() if mean else UNIT.mean, scale.numbers() if scale else UNIT.std
    yield stated(*halves, _source(mean, scale, mode), white)


def channel_order_in(metadata: Metadata, mean: Numbers) -> str:
    """Either "RGB" or "BGR". `mean` is the one in use."""
    if named := _only(metadata, _ORDER, lambda entry: (entry.choice(_ORDERS) == "BGR",)):
        return named.choice(_ORDERS)
    if flips := _switch(metadata, "do_flip_channel_order"):
        return "BGR" if flips.is_true() else "RGB"
    reverses = _switch(metadata, f"{_OPENVINO}reverse_input_channels|to_rgb|bgr_to_rgb")
    if reverses and reverses.is_true():  # These start from OpenCV's BGR.
        return "RGB"
    is_backwards = are_alike(mean[::-1], IMAGENET.mean, _ROUGHLY)
    if reverses and is_backwards:
        return "BGR"
    if not is_backwards and (not reverses or are_alike(mean, IMAGENET.mean, _ROUGHLY)):
        return "RGB"
    doubt = "the mean is ImageNet's backwards, as for a model that takes BGR"
    if reverses:
        doubt = f"{_source(reverses)} leaves the channels as they come, which may be BGR or RGB"
    raise ModelError(f"{doubt}; give --channels bgr or --channels rgb")


def crop_in(metadata: Metadata) -> float:
    crop = _only(metadata, "crop|crop_pct", way_out="correct it")
    return crop.positive_number() if crop else 1.0
