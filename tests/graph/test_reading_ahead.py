"""Threads read a model's input files ahead of its runs, but never many large ones."""

import tracemalloc

import numpy as np

from vtasim.data.input_files import InputFiles
from vtasim.data.pictures import Preprocessing
from vtasim.data.signature import Input


def test_large_files_are_not_all_held_at_once(tmp_path):
    rows = np.zeros((5, 1 << 18), np.float32)
    paths = [tmp_path / f"{number}.npy" for number in range(8)]
    for number, path in enumerate(paths):
        np.save(path, rows[: 1 if number == 3 else None] + number)
    files = InputFiles(paths, Preprocessing(), workers=4)
    tracemalloc.start()
    try:
        firsts = [feed["x"][0, 0] for feed in files.feeds([Input("x", (1, 1 << 18), "float32")])]
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert firsts == np.repeat(range(8), [5, 5, 5, 1, 5, 5, 5, 5]).tolist()
    assert peak < 4 * rows.nbytes
