"""The scripts that open the pages of docs/guides, run as they are written on a few generated files."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import datasets
import numpy as np
import pytest
import soundfile
import transformers
from jobs.tiny_qwen import model_of, processor_of
from PIL import Image

GUIDES = Path(__file__).parents[2] / "docs/guides"


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def blocks(text, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def run_commands(text):
    commands = 'set -e; python() { "$PYTHON" "$@"; }; shardctl() { "$PYTHON" -m shardctl "$@"; }\n'
    commands += "".join(blocks(text, "sh"))
    return subprocess.check_output(["bash", "-c", commands], env={**os.environ, "PYTHON": sys.executable}, text=True)


def run_opening(guide):
    """Runs a guide's script and the commands before it, and returns the script's variables."""
    text, names = (GUIDES / f"{guide}.md").read_text(), {}
    run_commands(text[: text.index("```python")])
    exec(blocks(text, "python")[0], names)
    names["loader"].close()
    return names


def new_file(name):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def test_every_guide_has_a_test():
    assert [page.name for page in GUIDES.glob("*.md") if f"test_{page.stem}" not in globals()] == []


def test_classification():
    for number in range(44):
        path = new_file(f"photos/{('cat', 'dog')[number % 2]}/{number:03}.jpg")
        Image.fromarray(np.full((80, 100, 3), 200 * (number % 2), np.uint8)).save(path)
    text = (GUIDES / "classification.md").read_text()
    (script,) = blocks(text, "python")
    Path("train.py").write_text(script)
    output = run_commands(text)

    held_out, again = map(int, re.findall(r"of (\d+) validation photos are right", output))
    assert 0 < held_out == again < 10
    for epoch in range(2):
        keys = " ".join(re.findall(rf"^epoch {epoch}: loss \S+ on (.*)", output, re.MULTILINE)).split()
        assert len(keys) == len(set(keys)) == (44 - held_out) // 8 * 8
    assert "dog" in Path("samples.html").read_text()


def test_clip():
    for number in range(40):
        Image.new("RGB", (60, 50)).save(new_file(f"pairs/{number}.jpg"))
        if number >= 4:
            Path(f"pairs/{number}.txt").write_text(f"picture {number}")
    Path("pairs/4.jpg").write_bytes(b"broken")
    names = run_opening("clip")
    assert (names["loader"].num_samples, len(names["loader"])) == (36, 2)
    assert (names["images"].shape, names["tokens"].shape) == ((16, 3, 224, 224), (16, 77))


def test_diffusion():
    scores = ["file_name,aesthetic"]
    for number, size in enumerate([(600, 300), (300, 600), (100, 100)] * 8):
        Image.new("RGB", size).save(new_file(f"pairs/{number}.jpg"))
        Path(f"pairs/{number}.txt").write_text(f"picture {number}")
        scores.append(f"{number}.jpg,{4.5 if number < 12 else 6.5}")
    Path("scores.csv").write_text("\n".join(scores))
    names = run_opening("diffusion")
    ((width, height),) = names["original_sizes"].unique(dim=0).tolist()
    images = names["images"]
    assert (names["loader"].num_samples, len(names["captions"]), images.min()) == (8, 4, -1)
    assert images.shape[3] / images.shape[2] == pytest.approx(width / height, rel=0.15)


def test_detection():
    coco = {"images": [], "annotations": []}
    for number in range(8):
        picture, box = Image.new("RGB", (80, 60)), [20 + number, 15, 55 + number, 45]
        picture.paste("white", box)
        picture.save(new_file(f"scenes/{number}.jpg"))
        coco["images"].append({"id": 50 - number, "file_name": f"{number}.jpg"})
        coco["annotations"].append({"image_id": 50 - number, "bbox": [*box[:2], 35, 30], "category_id": 1})
    Path("instances.json").write_text(json.dumps(coco))
    names = run_opening("detection")
    assert len(names["images"]) == 8
    for image, target in zip(names["images"], names["targets"], strict=True):
        ((left, top, right, bottom),) = target["boxes"].int().tolist()
        assert image[:, top:bottom, left:right].mean() == pytest.approx(1, abs=0.1)


def test_speech():
    with open("manifest.json", "w") as manifest:
        for seconds in 1, 2, 3, 31:
            path = new_file(f"recordings/{seconds}.flac")
            soundfile.write(path, np.zeros((8000 * seconds, 2)), 8000)
            print(json.dumps({"audio_filepath": str(path), "text": f"{seconds} s"}), file=manifest)
    names = run_opening("speech")
    assert sorted(names["texts"]) == ["1 s", "2 s", "3 s"]
    assert names["features"].shape == (3, names["lengths"].max(), 80)


def test_video():
    for number in range(4):
        path = new_file(f"videos/{('run', 'swim')[number % 2]}/{number}.mp4")
        subprocess.check_call(["ffmpeg", "-v", "error", "-f", "lavfi", "-i", "testsrc2=96x64:d=3", path])
    names = run_opening("video")
    assert (names["clips"].shape, sorted(names["labels"].tolist())) == ((4, 16, 3, 224, 224), [0, 0, 1, 1])


def test_language(tokenizer_folder):
    tokenizer = transformers.AutoTokenizer.from_pretrained(tokenizer_folder)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    for part in tokenizer, transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=len(tokenizer), **sizes)):
        part.save_pretrained("base-model")
    chat = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Hi"}]
    Path("chats.jsonl").write_text(20 * (json.dumps({"messages": chat}) + "\n"))
    first = run_opening("language")
    assert first["trainer"].state.global_step == 2 * len(first["loader"]) == 2
    assert run_opening("language")["loader"].epoch == 2


def test_vision_language(tokenizer_folder):
    processor = processor_of("qwen3_vl", tokenizer_folder)
    for part in processor, model_of("qwen3_vl", processor):
        part.save_pretrained("base-model")
    rows = [{"images": [Image.new("RGB", (90, 60))] * n, "texts": [{"user": "?", "assistant": "!"}]} for n in (1, 2, 0)]
    datasets.Dataset.from_list(rows).to_parquet("chats.parquet")
    names = run_opening("vision_language")
    assert names["trainer"].state.global_step == len(names["loader"]) == 1
