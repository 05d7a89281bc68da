import importlib.metadata

import pytest
import torch

from gradfuse.pytorch import backend

# From a checkout there is no entry point to find the backend by.
if not importlib.metadata.entry_points(group="torch_dynamo_backends", name="gradfuse"):
    torch._dynamo.register_backend(backend, name="gradfuse")


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()
    torch.manual_seed(0)
