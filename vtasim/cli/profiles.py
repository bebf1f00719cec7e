"""Showing and saving profiles, for the commands that make them."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from vtasim.cli.output import note, print_table
from vtasim.display import cell

if TYPE_CHECKING:
    from vtasim.timing import Profile


def print_profile(name: str, profile: "Profile") -> None:
    print(
        f"{cell(name)}: {profile.cycles:,} cycles under {profile.timing.name} timing, "
        f"GEMM utilisation {profile.utilisation:.1%}\n{profile.bottleneck}"
    )
    for header, *rows in profile.tables():
        print()
        print_table(header, rows)


def save_profiles(profiles: Mapping[str, "Profile"], html: Path | None, trace: Path | None) -> None:
    from vtasim.timing import write_report, write_trace

    if html:
        write_report(profiles, html)
        note(f"wrote {html}; open it in a browser")
    if trace:
        write_trace(profiles, trace)
        note(f"wrote {trace}; open it in Perfetto")
