"""CIFAR-100 from the Hugging Face hub, or from torchvision's `cifar-100-python` folder."""

import pickle
from pathlib import Path
from typing import Any

import numpy as np

from distcl.data.cache import cache_folder
from distcl.data.listing import Listing, SplitName, file_fingerprint
from distcl.data.sources.parquet import list_parquet
from distcl.errors import InputError, first_line

HUB_REPOSITORY = "uoft-cs/cifar100"


def list_hub_copy(split: SplitName) -> Listing:
    """Downloads a split at its first use, so a search never fetches the test set."""
    root = cache_folder() / "downloads"
    for needed in ("train", split):
        if not is_downloaded(needed):
            _download(_hub_file(needed), root)
    return list_parquet(root / "cifar100", split, "test")


def is_downloaded(split: SplitName) -> bool:
    return (cache_folder() / "downloads" / _hub_file(split)).exists()


def _hub_file(split: SplitName) -> str:
    return f"cifar100/{split}-00000-of-00001.parquet"


def _download(name: str, root: Path) -> None:
    from huggingface_hub import hf_hub_download

    try:
        hf_hub_download(HUB_REPOSITORY, name, repo_type="dataset", local_dir=root)
    except Exception as error:  # the hub's client raises those of its HTTP library too
        raise InputError(
            f"Cannot download {name} from {HUB_REPOSITORY} into {root} ({first_line(error)}). "
            "Run `distcl fetch cifar100` on a machine that has a network and shares this cache, "
            "or give a local copy with --data PATH."
        ) from error


def python_folder(root: Path) -> Path | None:
    folders = (root, root / "cifar-100-python")
    return next((path for path in folders if (path / "meta").is_file() and (path / "train").is_file()), None)


def list_python_folder(folder: Path, split: SplitName) -> Listing:
    try:
        names = list(_unpickle(folder / "meta")["fine_label_names"])
        content = _unpickle(folder / split)
        pixels = np.asarray(content["data"], np.uint8).reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
        labels = np.array(content["fine_labels"], np.int64).reshape(len(pixels))
    except (OSError, EOFError, KeyError, TypeError, ValueError, pickle.UnpicklingError) as error:
        raise InputError(f"{folder} is not a whole copy of cifar-100-python: {error}") from error
    return Listing(names, labels, lambda: pixels, file_fingerprint([folder / split]), str(folder))


class _ArraysOnly(pickle.Unpickler):
    """The official files are pickles. This builds their arrays and runs nothing else."""

    ALLOWED = ("_reconstruct", "_frombuffer", "ndarray", "dtype")

    def find_class(self, module: str, name: str) -> object:
        is_array_part = module.partition(".")[0] == "numpy" and name in self.ALLOWED
        if is_array_part or (module, name) == ("_codecs", "encode"):
            return super().find_class(module.replace("numpy.core", "numpy._core"), name)
        raise pickle.UnpicklingError(f"it refers to {module}.{name}")


def _unpickle(path: Path) -> dict[str, Any]:
    with path.open("rb") as stream:
        content = _ArraysOnly(stream, encoding="latin1").load()
    return dict(content)
