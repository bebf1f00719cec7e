"""The DMA copy-pattern matcher. It knows nothing of any operator."""

from vtasim.compiler.dma.affine import LANE, Affine, Condition, variables
from vtasim.compiler.dma.copy import Copy, LanePadding
from vtasim.compiler.dma.matcher import PartialElement, Plan, Transfer, match
from vtasim.compiler.errors import CopyError

__all__ = [
    "LANE",
    "Affine",
    "Condition",
    "Copy",
    "CopyError",
    "LanePadding",
    "PartialElement",
    "Plan",
    "Transfer",
    "match",
    "variables",
]
