from typing import Any

def match(
    copy: object, outer: dict[str, int], rules: tuple[int, ...], /
) -> tuple[list[Any], list[tuple[int, int, int, int]], tuple[int, int, int, int]]: ...
