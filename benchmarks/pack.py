"""Packs what paper_on_gpu.py needs on a Linux machine that has Python and torch, and no network.

    python benchmarks/pack.py --data CIFAR100 --python-version 3.12 --out PIECES

Copy the files in PIECES to one folder there, in any order. `sh unpack.sh` then checks and unpacks them.
"""

import argparse
import hashlib
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Iterable
from importlib.metadata import requires, version
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parent.parent
PIECE_BYTES = 60 * 2**20
SOURCE = (
    "distcl",
    "benchmarks",
    "configs",
    "search_spaces",
    "tables",
    "clusters",
    "tests",
    "examples",
    "pyproject.toml",
)
NEEDED = (
    "filelock",
    "joblib",
    "platformdirs",
    "psutil",
    "pyarrow",
    "pydantic",
    "scipy",
    "tensorboardX",
    "timm",
    "typer",
    "rich",
)
"""With what they require in turn, these cover `distcl train` and `distcl doctor`."""
UNPACK = """\
set -e
cd "$(dirname "$0")"
sha256sum --quiet --check SHA256SUMS
cat piece-* | tar -xz
echo "Now run: sh $PWD/distcl-benchmark/run.sh"
"""
RUN = """\
here=$(cd "$(dirname "$0")" && pwd)
export PYTHONPATH="$here/source:$here/site"
exec "${PYTHON:-python3}" "$here/source/benchmarks/paper_on_gpu.py" --data "$here/data" --out "$here/out" "$@"
"""


def with_requirements(names: Iterable[str], present: set[str]) -> set[str]:
    """As they are installed here. What is present is taken to have its own requirements."""
    found, waiting = set(), list(names)
    while waiting:
        if (name := canonicalize_name(waiting.pop())) not in found | present:
            found.add(name)
            needs = map(Requirement, requires(name) or [])
            waiting += [each.name for each in needs if not each.marker or each.marker.evaluate({"extra": ""})]
    return found


def install(site: Path, options: argparse.Namespace) -> None:
    names = with_requirements(NEEDED, {"torch", *map(canonicalize_name, options.have)})
    pins = [f"{name}=={options.torchvision if name == 'torchvision' else version(name)}" for name in sorted(names)]
    platforms = [f"--platform=manylinux{each}_{options.machine}" for each in ("_2_28", "_2_27", "_2_17", "2014")]
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile", "--only-binary=:all:"]
    site.mkdir()
    if pins:
        subprocess.run(
            [*pip, f"--python-version={options.python_version}", *platforms, "--target", site, *pins], check=True
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True, help="a local copy of CIFAR-100")
    parser.add_argument("--out", type=Path, required=True, help="a new folder")
    parser.add_argument("--python-version", default="{}.{}".format(*sys.version_info), help="of the other machine")
    parser.add_argument("--machine", default="x86_64", help="or aarch64")
    parser.add_argument("--torchvision", default="0.26.0", help="the release for its torch. This one is for 2.11")
    parser.add_argument("--have", nargs="*", default=[], metavar="PACKAGE", help="what it has besides torch")
    options = parser.parse_args()
    if not options.data.is_dir() or options.out.exists():
        parser.error("--data must be a folder, and --out must not exist yet")
    tracked = subprocess.check_output(["git", "ls-files", "-z", *SOURCE], cwd=ROOT, text=True).split("\0")[:-1]
    with tempfile.TemporaryDirectory() as name, tempfile.TemporaryFile() as archive:
        scratch = Path(name)
        install(scratch / "site", options)
        (scratch / "run.sh").write_text(RUN)
        with tarfile.open(fileobj=archive, mode="w:gz", compresslevel=6, dereference=True) as tar:
            tar.add(scratch, "distcl-benchmark")
            tar.add(options.data, "distcl-benchmark/data")
            for file in tracked:
                tar.add(ROOT / file, f"distcl-benchmark/source/{file}")
        archive.seek(0)
        options.out.mkdir(parents=True)
        sums = []
        for number, piece in enumerate(iter(lambda: archive.read(PIECE_BYTES), b"")):
            (options.out / f"piece-{number:03}").write_bytes(piece)
            sums.append(f"{hashlib.sha256(piece).hexdigest()}  piece-{number:03}\n")
    (options.out / "SHA256SUMS").write_text("".join(sums))
    (options.out / "unpack.sh").write_text(UNPACK)
    print(f"Wrote {len(sums)} pieces to {options.out}.")


if __name__ == "__main__":
    main()
