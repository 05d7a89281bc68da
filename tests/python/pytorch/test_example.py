import re
import subprocess
import sys

import pytest


@pytest.mark.long
def test_finetuning_follows_eager(root):
    command = [
        sys.executable,
        root / "examples/finetune_t5.py",
        "--steps=3",
        "--batch=2",
        "--length=48",
    ]
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    rows = re.findall(r"loss at step \d+ +(\S+) +(\S+)", output)
    eager, fast = ([float(row[column]) for row in rows] for column in (0, 1))
    assert len(rows) == 3
    assert fast == pytest.approx(eager, rel=1e-2)
    assert fast[-1] < fast[0]


def test_the_manual(root, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"(?s)```python\n(.*?)```", (root / "docs/pytorch.md").read_text())
    exec("\n".join(blocks), {"__name__": "manual"})
    assert list(tmp_path.glob("graphs/*_forward.gf"))
