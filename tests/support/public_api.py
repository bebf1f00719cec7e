"""The public API, as the `:::` blocks of docs/api.md state it."""

import dataclasses
import functools
import pkgutil
import re

import griffe
import yaml

from tests.support.shared import ROOT

_BLOCKS = re.findall(r"^::: (\S+)\n((?:    .*\n)*)", (ROOT / "docs/api.md").read_text(), re.M)
#: Each public name, with the options that say what the reference shows of it.
ENTRIES = {name: yaml.safe_load(text)["options"] if text else {} for name, text in _BLOCKS}
PACKAGES = {name.rpartition(".")[0] for name in ENTRIES}


@functools.cache
def _package():
    extensions = griffe.load_extensions("griffe_sphinx")
    return griffe.load("vtasim", search_paths=[ROOT], extensions=extensions)


def source(name):
    """The object as the reference sees it: a dataclass's automatic `__doc__` does not count."""
    return _package()[name.removeprefix("vtasim.")]


@functools.cache
def promised_members(name):
    """Those listed for a class or a public base, and a dataclass's fields if it shows them."""
    bases, members = getattr(pkgutil.resolve_name(name), "__mro__", ()), set()
    for other, options in ENTRIES.items():
        if (base := pkgutil.resolve_name(other)) in bases:
            members |= set(options.get("members", ()))
            if options.get("merge_init_into_class") and dataclasses.is_dataclass(base):
                members |= {field.name for field in dataclasses.fields(base)}
    return members
