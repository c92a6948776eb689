"""Gathers the licences of all that a release holds: Go and its modules, and the C libraries that are named."""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[1]
IJG_NOTICE = "This software is based in part on the work of the Independent JPEG Group."


class Part(NamedTuple):
    name: str
    origin: str
    terms: list[Path]


def terms_in(folder: Path) -> list[Path]:
    return sorted(
        f for f in folder.iterdir() if f.is_file() and re.match("LICEN[CS]E|COPYING|NOTICE|PATENTS", f.name, re.I)
    )


def go(*arguments: str) -> str:
    return subprocess.check_output(["go", *arguments], cwd=ROOT, env={**os.environ, "CGO_ENABLED": "1"}, text=True)


def go_parts(tags: str) -> Iterator[Part]:
    version, folder = go("env", "GOVERSION", "GOROOT").splitlines()
    yield Part("go", version, terms_in(Path(folder)))
    template = "{{with .Module}}{{if not .Main}}{{.Path}} {{.Version}} {{.Dir}}{{end}}{{end}}"
    for line in sorted(set(go("list", "-deps", f"-tags={tags}", "-f", template, "./cmd/shardctl").splitlines())):
        module, version, folder = line.split(" ", 2)
        terms = terms_in(Path(folder))
        if any(re.search(r"GNU (\w+ )?GENERAL PUBLIC LICENSE", file.read_text(errors="replace")) for file in terms):
            sys.exit(f"the Go module {module} is under a GNU licence, and would be linked in")
        yield Part(module, f"Go module, {version}", terms)


def library_part(prefix: Path, library: Path) -> Part:
    """Finds the package in a conda environment from which auditwheel took a library."""
    name = re.sub(r"-[0-9a-f]{8}\.", ".", library.name)
    if name.startswith("libsoxr."):  # see scripts/wheel-tools
        folder = prefix / "soxr-licenses"
        return Part("soxr", f"{name}, LGPL-2.1-or-later, {(folder / 'ORIGIN').read_text().strip()}", terms_in(folder))
    packages = [json.loads(record.read_text()) for record in prefix.glob("conda-meta/*.json")]
    (package,) = [package for package in packages if f"lib/{name}" in package["files"]]
    if re.search(r"\bA?GPL", package["license"]):
        sys.exit(f"{name} is under {package['license']}, and must not be in the wheel")
    info = Path(package["extracted_package_dir"], "info")
    about = json.loads((info / "about.json").read_text())
    origin = f"{name}, {package['license']}, conda-forge's {package['version']} {package['build']}"
    origin += f", {about.get('home') or about['dev_url']}"
    return Part(package["name"], origin, terms_in(info / "licenses"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--tags", default="", help="of the Go build")
    parser.add_argument("--prefix", type=Path, help="the conda environment of the libraries")
    parser.add_argument("libraries", type=Path, nargs="*")
    args = parser.parse_intermixed_args()

    parts = [*(library_part(args.prefix, library) for library in args.libraries), *go_parts(args.tags)]
    lines = ["shardctl is under LICENSE. It holds the following, each under the terms in the folder of its name.", ""]
    for part in parts:
        if not part.terms:
            sys.exit(f"no licence was found for {part.name}")
        (args.out / part.name).mkdir(parents=True, exist_ok=True)
        for file in part.terms:
            shutil.copyfile(file, args.out / part.name / file.name)
        lines.append(f"{part.name}: {part.origin}")
    if args.libraries:
        lines += ["", IJG_NOTICE]
    shutil.copyfile(ROOT / "LICENSE", args.out / "LICENSE")
    (args.out / "NOTICE").write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
