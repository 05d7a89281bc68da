"""Nodes for values that the library has spelled otherwise than they were traced.

In `statements`, `$0` is the node itself, `$0_1` and so on are its own temporaries, and `$1` and on
are its operands.
"""

from typing import Any

import torch


def respelled(statements: str, *operands: Any) -> Any:
    """A value that a program computes by `statements`. PyTorch takes the first operand for it."""
    return operands[0]


def statistic(statements: str, *operands: Any) -> Any:
    """A part of an op that only a program can give, such as a softmax's row maximum.

    What PyTorch gives in its place fits no program, so the pass that reads it runs in PyTorch too.
    """
    return torch.empty(0, device="cpu")
