"""Scans, sorting and histograms."""

from typing import Any

from .._linear_scan import LINEAR_SCAN_NAME
from .._text import UntranslatableError, Value, call, cast, convert, spell
from .creation import converted
from .table import Result, Translation, translates


def _line(x: Value, text: str) -> str:
    """PyTorch takes a scalar for a line of one."""
    return text if x.rank else call("reshape", text, [1])


def _shaped(out: Result, *texts: str) -> list[str]:
    return [call("reshape", text, out.shape) for text in texts]


def _running(name: str) -> Translation:
    def translate(out: Result, x: Value, dim: int, **_: Any) -> list[str]:
        if out.dtype == "bool":
            raise UntranslatableError("eager has no kernel for bool")
        totals = call(name, _line(x, converted(x, out.dtype)), dim)
        return _shaped(out, call(out.dtype, totals))

    return translate


def _running_extreme(name: str) -> Translation:
    """The extremes, and the last position at which each is met."""

    def translate(out: Result, x: Value, dim: int) -> list[str]:
        line = _line(x, x.text)
        best = call(name, line, dim)
        is_met = f"({line} == {best}) | ({line} != {line})"
        places = call("select", is_met, call("positions", x.shape or [1], dim), 0)
        return _shaped(out, best, call("cummax", places, dim))

    return translate


for _name in ("cumsum", "cumprod", "logcumsumexp"):
    translates(_name)(_running(_name))
for _name in ("cummax", "cummin"):
    translates(_name)(_running_extreme(_name))


@translates(LINEAR_SCAN_NAME)
def linear_scan(out: Result, a: Value, b: Value, dim: int) -> str:
    return call("linear_scan", a, b, dim)


@translates("topk")
def top_k(
    out: Result, x: Value, k: Any, dim: int = -1, largest: bool = True, sorted: bool = True
) -> list[str]:
    both = call("top_k", _line(x, x.text), k if x.rank else 1, dim, largest)
    return _shaped(out, f"{both}[0]", f"{both}[1]")


@translates("sort")
def sort(out: Result, x: Value, dim: int = -1, descending: bool = False) -> list[str]:
    line = _line(x, x.text)
    return _shaped(out, *(call(name, line, dim, descending) for name in ("sort", "argsort")))


@translates("sort.stable")
def stable_sort(out: Result, x: Value, *, stable: bool | None, **options: Any) -> list[str]:
    return sort(out, x, **options)


@translates("histc")
def histogram(out: Result, x: Value, bins: Any = 100, min: Any = 0, max: Any = 0) -> str:
    if x.dtype not in ("f32", "f64"):
        raise UntranslatableError(f"it counts values of {x.dtype}")
    if not all(isinstance(end, int | float) for end in (min, max)) or not 0 < max - min < 1e38:
        raise UntranslatableError("its range is not fixed")
    low, high = cast(min, x.dtype), cast(max, x.dtype)
    place = f"s64(({x} - {low}) * {cast(bins, x.dtype)} / ({high} - {low}))"
    is_inside = f"({x} >= {low}) & ({x} <= {high})"
    index = call("select", is_inside, f"min({place}, {spell(bins)} - 1)", -1)
    return convert(call("scatter_add", "s64(1)", [index], out.shape, "drop=true"), "s64", out.dtype)
