"""The arguments that name a user's own kernels."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

import typer

from vtasim.errors import VtaError

if TYPE_CHECKING:
    from vtasim.compiler import Operator

KERNEL_METAVAR = "FILE.py[:NAME]"
WorkloadsOption = Annotated[
    list[str] | None,
    typer.Option("--workload", metavar="SHAPE", help="The kernel's settings; repeatable."),
]


@dataclass(frozen=True)
class KernelOptions:
    kernels: Annotated[
        list[str] | None,
        typer.Option(metavar="FILE.py|MODULE", help="Import your own kernels; repeatable."),
    ] = None

    def load(self) -> None:
        from vtasim.compiler.lang import load_kernels

        for source in self.kernels or []:
            load_kernels(source)


def names_kernels(argument: object) -> bool:
    """Whether it is `FILE.py` or `FILE.py:NAME`."""
    text = str(argument).lower()
    return text.endswith(".py") or text.rpartition(":")[0].endswith(".py")


def kernels_in(argument: str, workloads: list[str] | None) -> dict[str, "Operator"]:
    """By name: one for each kernel of a file or module, or the one named, and each workload."""
    from vtasim.compiler.lang import load_kernels

    source, _, name = argument.rpartition(":")
    if not source or not name.isidentifier():
        source, name = argument, ""
    found = load_kernels(source)
    if not found:
        raise VtaError(f"{source} defines no kernel; put @kernel above a function")
    if name and name not in found:
        raise VtaError(f"{source} has no kernel {name}; it has {', '.join(found)}")
    found = {name: found[name]} if name else found
    if len(workloads or []) <= 1:
        return {kind: each.parse("".join(workloads or [])) for kind, each in found.items()}
    return {
        f"{kind}-{number}": each.parse(text)
        for kind, each in found.items()
        for number, text in enumerate(workloads or [], start=1)
    }
