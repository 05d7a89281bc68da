"""What the decompositions share."""

from typing import Any

import torch

aten = torch.ops.aten


def widen(x: Any) -> Any:
    return x.to(torch.promote_types(x.dtype, torch.float32))
