"""Parquet and JSON Lines, as other programs write them, read where they lie."""

import datetime
import decimal
import gzip
import io
import json
import random
import subprocess
import sys
from pathlib import Path

import datasets
import duckdb
import polars
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from conftest import missing, pixels_of
from PIL import Image

import shardctl


def command(*arguments):
    done = subprocess.run([sys.executable, "-m", "shardctl", *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def samples(source, **options):
    return {sample.pop("__key__"): sample for sample in shardctl.Dataset(source, **{"decode": True} | options)}


def check_as_packed(source, scratch):
    command("pack", source, scratch / "packed")
    assert samples(source, decode=False) == samples(scratch / "packed", decode=False)


def varied(count):
    draw = random.Random(1)

    def maybe(value):
        return None if draw.random() < 0.2 else value

    return [
        {
            "number": maybe(draw.randrange(-(2**40), 2**40)),
            "small": n % 3,
            "same": "always",
            "real": maybe(draw.random()),
            "flag": maybe(n % 5 == 0),
            "text": maybe('é"\n\\' * (n % 7) + str(draw.random()) * (n % 11)),
            "tokens": maybe([maybe(draw.randrange(50_000)) for _ in range(n % 6)]),
            "nested": maybe([maybe([str(k)] * k) for k in range(n % 4)]),
            "turns": maybe([{"role": maybe("user"), "scores": [0.5] * (n % 3)} for _ in range(n % 3)]),
            "nothing": None,
        }
        for n in range(count)
    ]


def by_duckdb(options):
    def write(table, path):
        duckdb.from_arrow(table).query("rows", "select * from rows").create_view("rows_to_copy")
        duckdb.sql(f"copy rows_to_copy to '{path}' (format parquet, row_group_size 2048, {options})")

    return write


def by_pyarrow(**options):
    return lambda table, path: pq.write_table(table, path, row_group_size=1700, data_page_size=2000, **options)


def by_polars(codec):
    return lambda table, path: polars.from_arrow(table).write_parquet(
        path, compression=codec, row_group_size=1500, data_page_size=3000
    )


ENCODINGS = {"number": "DELTA_BINARY_PACKED", "real": "BYTE_STREAM_SPLIT", "flag": "RLE", "text": "DELTA_BYTE_ARRAY"}
WRITERS = {
    **{f"pyarrow-{c}": by_pyarrow(compression=c) for c in ("none", "snappy", "gzip", "brotli", "zstd", "lz4")},
    "pyarrow-v2": by_pyarrow(data_page_version="2.0", write_page_index=True, write_page_checksum=True),
    "pyarrow-plain": by_pyarrow(use_dictionary=False, use_compliant_nested_type=False, write_statistics=False),
    "pyarrow-fallback": by_pyarrow(dictionary_pagesize_limit=1000, write_page_index=True),
    "pyarrow-delta": by_pyarrow(use_dictionary=False, column_encoding=ENCODINGS),
    "pyarrow-lengths": by_pyarrow(
        use_dictionary=False, column_encoding={"text": "DELTA_LENGTH_BYTE_ARRAY", "number": "BYTE_STREAM_SPLIT"}
    ),
    **{
        f"duckdb-{c}": by_duckdb(f"compression {c}")
        for c in ("uncompressed", "snappy", "gzip", "brotli", "zstd", "lz4")
    },
    "duckdb-v2": by_duckdb("parquet_version v2"),
    **{f"polars-{c}": by_polars(c) for c in ("uncompressed", "snappy", "gzip", "brotli", "zstd", "lz4")},
}


@pytest.mark.parametrize("writer", WRITERS)
def test_each_writer_codec_and_encoding(writer, tmp_path):
    rows = varied(5000)
    WRITERS[writer](pa.Table.from_pylist(rows), tmp_path / "a.parquet")
    assert samples(tmp_path / "a.parquet") == {f"a-{n:09}": {"json": row} for n, row in enumerate(rows)}
    kept = samples(tmp_path / "a.parquet", where="json.real > 0.5 and json.flag", fields=["json.nested"])
    assert kept == {
        f"a-{n:09}": {"json": {"nested": row["nested"]}}
        for n, row in enumerate(rows)
        if (row["real"] or 0) > 0.5 and row["flag"]
    }


@pytest.mark.parametrize("version", ["1.0", "2.0"])
def test_spans_that_begin_inside_a_row_group(version, tmp_path):
    draw = random.Random(2)
    rows = [row | {"long": draw.randbytes(1500).hex()} for row in varied(6000)]
    settings = {"data_page_size": 5000, "dictionary_pagesize_limit": 30_000, "write_batch_size": 50}
    pq.write_table(
        pa.Table.from_pylist(rows), tmp_path / "a.parquet", write_page_index=True, data_page_version=version, **settings
    )
    assert samples(tmp_path) == {f"a-{n:09}": {"json": row} for n, row in enumerate(rows)}


def test_files_of_the_parquet_project(tmp_path):
    files = sorted((Path(__file__).parents[3] / "shared/data/parquet").glob("*.parquet"))
    if not files:
        missing("../shared/data/parquet")
    for file in files:
        assert len(shardctl.Dataset(file)) == pq.read_table(file).num_rows
        check_as_packed(file, tmp_path / file.name)
    for name in ("repeated_no_annotation", "datapage_v2_empty_datapage.snappy", "nested_lists.snappy", "list_columns"):
        file = files[0].with_name(f"{name}.parquet")
        assert [row["json"] for row in samples(file, shuffle=False).values()] == pq.read_table(file).to_pylist()


def png(number):
    content = io.BytesIO()
    Image.fromarray(pixels_of(number)[: 20 + number % 2 * 20]).save(content, "PNG")
    return content.getvalue()


@pytest.fixture(scope="module")
def hub_like(tmp_path_factory):
    """Two files as `datasets` writes them."""
    root = tmp_path_factory.mktemp("hub_like")
    features = datasets.Features(
        image=datasets.Image(),
        label=datasets.ClassLabel(names=["even", "odd"]),
        day=datasets.Value("date32"),
        price=datasets.Value("decimal128(5, 2)"),
    )
    rows = [
        {"image": {"bytes": png(n), "path": None}, "label": n % 2, "day": datetime.date(2020, 1, 1 + n % 28)}
        | {"price": decimal.Decimal(n) / 4}
        for n in range(90)
    ]
    (root / "data").mkdir()
    for part in range(2):
        datasets.Dataset.from_list(rows[part::2], features).to_parquet(root / f"data/train-{part}-of-2.parquet")
    (root / "README.md").write_text("# Pictures")
    return root


def test_pictures_and_classes(hub_like, tmp_path):
    check_as_packed(hub_like, tmp_path)
    loader = shardctl.Loader(hub_like, 16, image="resize=16,center-crop=16")
    batches = list(loader)
    assert (len(loader), loader.classes, batches[0]["image"].shape[0]) == (6, ["even", "odd"], 16)
    assert sorted(int(cls) for batch in batches for cls in batch["cls"]) == [0] * 45 + [1] * 45
    shardctl.precompute(hub_like / "data/*.parquet", tmp_path / "more", lambda sample: {"txt": sample["json"]["day"]})
    joined = samples(hub_like, join=[tmp_path / "more"], fields=["txt", "json.day"])
    assert len(joined) == 90 and all(sample["txt"] == sample["json"]["day"] for sample in joined.values())


def test_several_files_in_a_row(tmp_path):
    file = pa.struct({"bytes": pa.binary(), "path": pa.string()})
    schema = pa.schema({"__key__": pa.string(), "Mask": file, "images": pa.list_(file), "raw": pa.binary()})
    rows = [
        {"__key__": f"k.{n}" if n % 2 else None, "Mask": {"bytes": png(n), "path": "m.png"}, "raw": b"" if n else None}
        | {"images": [{"bytes": b"?", "path": f"{k}.xyz"} for k in range(n % 3)]}
        for n in range(9)
    ]
    pq.write_table(pa.Table.from_pylist(rows, schema), tmp_path / "a.parquet")
    check_as_packed(tmp_path / "a.parquet", tmp_path)
    whole = samples(tmp_path / "a.parquet", decode=False)
    for field in ("mask.png", "json"):
        alone = samples(tmp_path / "a.parquet", decode=False, fields=[field])
        assert alone == {key: {field: sample[field]} for key, sample in whole.items()}


def test_commands(hub_like, tmp_path, bucket):
    source = f"{bucket}/tables"
    command("sync", hub_like / "data", "--to", source)
    assert len(command("ls", source, "--where", "json.price < 5").splitlines()) == 20
    info = json.loads(command("info", source, "--json"))
    assert (info["samples"], info["fields"]) == (90, {"cls": 90, "json": 90, "png": 90})
    assert {column["name"]: column["max"] for column in info["columns"]}["json.price"] == 22.25
    assert json.loads(command("verify", source, "--decode", "--json"))["intact"]
    command("view", source, "--out", tmp_path / "page.html")
    assert "odd" in (tmp_path / "page.html").read_text()
    with pytest.raises(shardctl.Error, match="shardctl index"):
        shardctl.Dataset(source, where="height == 20").__len__()
    command("index", source)
    assert len(samples(source, where="height == 20")) == 45
    assert sum(len(batch["__key__"]) for batch in shardctl.Loader(source, 8, image="bucket=32:step=8")) == 90


@pytest.mark.parametrize("ending", ["jsonl", "json.gz", "jsonl.zst"])
def test_json_lines_with_and_without_an_index(ending, tmp_path):
    rows = varied(24_000)
    rows[5]["__key__"] = "own"
    (tmp_path / "data").mkdir()
    for part in range(2):
        text = "".join(json.dumps(row) + "\r\n" for row in rows[part::2]).encode()
        stored = {"gz": gzip.compress, "zst": lambda text: pa.compress(text, "zstd", asbytes=True)}
        (tmp_path / f"data/{part}.{ending}").write_bytes(stored.get(ending.split(".")[-1], bytes)(text))
    source = tmp_path / f"data/*.{ending}"
    check_as_packed(source, tmp_path)
    streamed = samples(source)
    command("index", source)
    assert samples(source) == streamed and len(streamed) == len(shardctl.Dataset(source)) == len(rows)
    for options in ({"split": "val"}, {"where": "json.small == 1"}):
        assert samples(source, **options) == samples(tmp_path / "packed", **options)
    first = shardctl.Loader(source, 1000, fields=["json.small"])
    seen = list(next(iter(first))["__key__"])
    for rank in range(3):
        rest = shardctl.Loader(source, 700, rank=rank, world_size=3)
        rest.load_state_dict(first.state_dict())
        seen += [key for batch in rest for key in batch["__key__"]]
    assert sorted(seen) == sorted(streamed)


def test_a_column_of_the_type_json_gives_its_values(tmp_path):
    texts = ['{"city": "v", "n": [1, NaN]}', '"x"', "no JSON", None]
    column = pa.array(texts, pa.json_())
    pq.write_table(pa.table({"call": column}), tmp_path / "a.parquet")
    (batch,) = shardctl.Loader(tmp_path, shuffle=False)
    assert [row["call"] for row in batch["json"]] == [{"city": "v", "n": [1, None]}, "x", "no JSON", None]
