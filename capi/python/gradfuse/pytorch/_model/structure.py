"""Finds the parts of a model by their structure."""

from collections.abc import Callable, Iterator
from typing import Any

from torch import nn

# The library fuses a loss with its layer from this many classes on.
_FEWEST_CLASSES = 512


def _members(container: Any) -> Iterator[Any]:
    """A list inside a list is never called, so its members count as the outer one's."""
    for child in container.children():
        if type(child).forward is nn.Module.forward:
            yield from _members(child)
        elif any(True for _ in child.children()) and any(True for _ in child.parameters()):
            yield child


def _anatomy(block: Any) -> Any:
    return type(block), *((name, value.shape) for name, value in block.named_parameters())


def _stacks(module: Any, likeness: Callable[[Any], Any]) -> list[list[Any]]:
    """The members of the outermost containers that have two alike."""
    if isinstance(module, nn.ModuleList | nn.ModuleDict | nn.Sequential):
        members = list(_members(module))
        if len(set(map(likeness, members))) < len(members):
            return [members]
    return [stack for child in module.children() for stack in _stacks(child, likeness)]


def repeated_blocks(model: Any) -> list[list[Any]]:
    """Stages of one class but several widths yield to the equal blocks inside them."""
    return _stacks(model, _anatomy) or _stacks(model, type)


def position_attributes(stack: list[Any]) -> list[str]:
    """The names under which every block, or a part of it, holds its place in the stack."""

    def names(position: int, block: Any) -> set[str]:
        items = (item for module in block.modules() for item in vars(module).items())
        return {name for name, value in items if type(value) is int and value == position}

    return sorted(set.intersection(*(names(*pair) for pair in enumerate(stack))))


def predicts_tokens(layer: Any, model: Any) -> bool:
    """Whether a linear layer has a result for each row of an embedding."""
    tables = (module for module in model.modules() if isinstance(module, nn.Embedding))
    return any(table.num_embeddings == layer.out_features for table in tables)


def outer_layers(model: Any, stacks: list[list[Any]]) -> list[Any]:
    """The linear layers that are in no block."""
    inside = {module for stack in stacks for block in stack for module in block.modules()}
    return [m for m in model.modules() if type(m).forward is nn.Linear.forward and m not in inside]


def output_layers(model: Any, stacks: list[list[Any]]) -> list[Any]:
    """The layers that may give logits. A wrong guess costs time, and changes no value."""
    layers = outer_layers(model, stacks)
    found = [layer for layer in layers if predicts_tokens(layer, model)] or layers[-1:]
    return [layer for layer in found if layer.out_features >= _FEWEST_CLASSES]
