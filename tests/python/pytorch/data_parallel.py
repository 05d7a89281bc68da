"""One rank of a DistributedDataParallel step, for torchrun. It saves its gradients in a folder."""

import os
import sys
from pathlib import Path

import torch
from torch import distributed, nn

from gradfuse import Cache
from gradfuse.pytorch import Explanation, backend


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        layers = (nn.TransformerEncoderLayer(128, 2, 1024, 0.0, batch_first=True) for _ in range(2))
        self.layers = nn.Sequential(*layers)

    def forward(self, x):
        return {"loss": self.layers(x).sin().mean()}


def problem():
    torch.manual_seed(0)
    return Model(), {"x": torch.randn(4, 11, 128)}


def main(folder):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    distributed.init_process_group("gloo")
    rank, (model, batch) = distributed.get_rank(), problem()
    # Small buckets make PyTorch split the graph, as it does for a large model.
    parallel = nn.parallel.DistributedDataParallel(model, bucket_cap_mb=1)
    options = {"cache": Cache(folder / "cache"), "record": Explanation()}
    fast = torch.compile(parallel, backend=backend, options=options)
    for _ in range(2):
        model.zero_grad()
        fast(batch["x"].chunk(2)[rank])["loss"].backward()
    assert len(options["record"].programs) > 2
    assert not options["record"].fallbacks
    torch.save({name: p.grad for name, p in model.named_parameters()}, folder / f"{rank}.pt")
    distributed.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
