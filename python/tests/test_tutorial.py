import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
from PIL import Image

ROOT = Path(__file__).parents[2]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)


def test_the_tutorial_runs_as_written(tmp_path):
    for number in range(44):
        path = tmp_path / "photos" / ("cat", "dog")[number % 2] / f"{number:03}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.full((80, 100, 3), 200 * (number % 2), np.uint8)).save(path)
    (script,) = blocks("docs/tutorial.md", "python")
    (tmp_path / "train.py").write_text(script)
    commands = 'set -e; python() { "$PYTHON" "$@"; }; shardctl() { "$PYTHON" -m shardctl "$@"; }\n'
    commands += "".join(blocks("docs/tutorial.md", "sh"))
    environment = {**os.environ, "PYTHON": sys.executable}
    output = subprocess.check_output(["bash", "-c", commands], cwd=tmp_path, env=environment, text=True)

    held_out, again = map(int, re.findall(r"of (\d+) validation photos are right", output))
    assert 0 < held_out == again < 10
    for epoch in range(2):
        keys = " ".join(re.findall(rf"^epoch {epoch}: loss \S+ on (.*)", output, re.MULTILINE)).split()
        assert len(keys) == len(set(keys)) == (44 - held_out) // 8 * 8
    assert "dog" in (tmp_path / "samples.html").read_text()
