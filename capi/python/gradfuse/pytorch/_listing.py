"""Writes a segment as graph text."""

from __future__ import annotations

from torch.fx import Node

from ._nodes import traced
from ._segments import Segment
from ._text import BUILTIN, Value, spell, symbol_name, symbols_in
from ._translate import Translator

BAD_INDEX = "bad_index_"


def _layout(value: Value, *, written: bool) -> str:
    """The strides to declare, unless they are the default ones."""
    if value.rank == 0:
        return ""
    dense, is_dense = 1, True
    for extent, stride in reversed(list(zip(value.shape, value.strides, strict=True))):
        if written and stride == 0 and extent != 1:
            return ""
        is_dense &= extent == 1 or stride == dense
        dense *= extent
    return "" if is_dense else f" strides {spell(value.strides)}"


class Listing:
    """`origins` has the node behind each line of `text`, and `guarded` that behind each check.

    The checks are the last outputs. `symbols` also has those that only PyTorch's ops would need.
    """

    def __init__(self, segment: Segment, translator: Translator, *, has_rules: bool) -> None:
        lines: list[tuple[str, Node | None]] = []
        for node in segment.inputs:
            value = Value.like(traced(node), node.name)
            lines.append((f"input {value}: {value.type}{_layout(value, written=False)}", None))
        checks: dict[str, Node] = {}
        for node in segment.nodes:
            lines += [(line, node) for line in translator.statements[node].lines]
            # The forward pass has seen every index that the backward pass uses.
            if not node.meta.get("autograd_backward"):
                checks |= dict.fromkeys(translator.statements[node].checks, node)
        for node in segment.outputs:
            value = Value.like(traced(node), node.name)
            old = segment.updates.get(node)
            place = f" updates {old.name}" if old else _layout(value, written=True)
            lines.append((f"output {value}{place}", node))
        for index, (check, node) in enumerate(checks.items()):
            name = f"{BAD_INDEX}{index}"
            # The library leaves the inputs as they were only if it is the one to fail the run.
            text = f'bool(check_index(s32({check}), 0, 1, "{name}"))' if segment.updates else check
            lines.append((f"output {name} = {text}", node))
        symbols = ", ".join(symbols_in("\n".join(line for line, _ in lines)))
        lines[:0] = [("gradfuse 1", None), (symbols and f"symbol {symbols}", None)]

        self.text = "".join(line + "\n" for line, _ in lines)
        if not has_rules:
            self.text = self.text.replace(BUILTIN, "")
        self.origins = [node for _, node in lines]
        self.guarded = list(checks.values())
        dims = (translator.dim_of(item) for node in segment.nodes for item in node.all_input_nodes)
        others = {symbol_name(s) for dim in dims for s in getattr(dim, "free_symbols", ())}
        self.symbols = sorted(others.union(symbols_in(self.text)))
