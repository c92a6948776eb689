"""A setting is an argument in Python and a field in Go. These tests fail when one side gains what the other lacks."""

import inspect
import re
from pathlib import Path

import pytest

import shardctl
from shardctl import _dataset, _native, _options, _pictures, _ranks, _reader

ROOT = Path(__file__).parents[2]


def go_fields(package, until="\n}"):
    """The names of the fields of a package's Options, in lower case."""
    source = "".join(path.read_text() for path in (ROOT / package).glob("*.go"))
    body = source.partition("\ntype Options struct {")[2].partition(until)[0]
    return {name.lower() for names in re.findall(r"(?m)^\t(\w+(?:, \w+)*) ", body) for name in names.split(", ")}


def defaults(kind):
    return {name: parameter.default for name, parameter in inspect.signature(kind).parameters.items()}


def names(options):
    return {name.lower() for name in options}


def test_loader_has_every_option_of_the_reader():
    settings = {**defaults(shardctl.Loader), "pad_value": {}}
    options = _reader.reader_options(settings, _pictures.Pictures(settings), _ranks.ALONE, "cpu")
    assert names(options) == go_fields("reader") - {"decoders", "stages", "collate", "external", "logger"}
    assert names(options["S3"]) == go_fields("s3")


def test_writer_has_every_option_that_is_not_for_pack_alone():
    options = _options.for_go({name: value for name, value in defaults(shardctl.Writer).items() if name != "dest"})
    assert names(options) == go_fields("writer", until="// The rest is for Pack alone") - {"logger"}
    assert names(options["S3"]) == go_fields("s3")


def test_dataset_takes_the_settings_of_loader_but_those_of_batches(counting):
    settings = {name: value for name, value in defaults(shardctl.Loader).items() if name != "source"}
    for name in _dataset.BATCH_SETTINGS:
        assert name in shardctl.Dataset.__doc__
        with pytest.raises(TypeError, match=name):
            shardctl.Dataset(counting, **{name: settings.pop(name)})
    assert len(list(shardctl.Dataset(counting, **settings))) == 63
    with pytest.raises(TypeError, match="sede"):
        shardctl.Dataset(counting, sede=1)


def test_go_refuses_an_option_that_it_does_not_know(counting):
    with pytest.raises(ValueError, match="nosuch"):
        _native.call("open", _native.new_id(), location=str(counting), reader=_options.for_go({"no_such": 1}))


@pytest.mark.parametrize("kind", [shardctl.Loader, shardctl.Dataset, shardctl.Writer])
def test_the_docstring_has_every_argument_and_an_example_that_runs(kind, pictures, tmp_path):
    from PIL import Image
    from torch.utils.data import DataLoader

    example, _, arguments = inspect.getdoc(kind).partition("Example:")[2].partition("Args:")
    assert re.findall(r"(?m)^    (\w+): \S", arguments) == list(defaults(kind))
    example = example.replace("s3://bucket/train", str(tmp_path if kind is shardctl.Writer else pictures))
    example = example.replace("num_workers=4", "num_workers=0").replace("range(10)", "range(1)")
    given = {"DataLoader": DataLoader, "my_collate": list, "photos": [("a", Image.new("RGB", (8, 8)), 1)]}
    exec(f"if True:{example}", {"shardctl": shardctl, **given})


def test_advice_names_arguments_but_leaves_the_users_text_alone(tmp_path):
    with shardctl.Writer(tmp_path) as writer:
        writer.write({"__key__": "a --seed {batch}", "npy": b"no array"})
    with pytest.raises(shardctl.Error, match=r'sample "a --seed \{batch\}".*pass on_error="skip"'):
        list(shardctl.Loader(tmp_path))
