import re
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[3] / "examples" / "finetune_t5.py"


def test_finetuning_follows_eager():
    command = [sys.executable, EXAMPLE, "--steps=3", "--batch=2", "--length=48"]
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    rows = re.findall(r"loss at step \d+ +(\S+) +(\S+)", output)
    eager, fast = ([float(row[column]) for row in rows] for column in (0, 1))
    assert len(rows) == 3
    assert fast == pytest.approx(eager, rel=1e-2)
    assert fast[-1] < fast[0]
