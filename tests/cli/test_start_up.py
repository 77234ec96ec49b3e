"""A command imports only what it uses. Each of these libraries takes from a third of a second to two."""

import subprocess
import sys

import pytest

from helpers import SMOKE, train_json, write_class_folders

SLOW_TO_IMPORT = {
    "torch._dynamo",
    "sympy",
    "triton",
    "sklearn",
    "timm",
    "pandas",
    "matplotlib",
    "ray",
    "scipy",
}


@pytest.mark.parametrize(
    ("arguments", "needed"),
    [(["predict", "run", "photos"], set()), (["train", *SMOKE, "--config", "lvt-plus", "--out", "other"], {"scipy"})],
    ids=["predict", "train"],
)
def test_it_leaves_out_the_slow_libraries(arguments, needed):
    train_json()
    write_class_folders("photos", {"a": 1})
    command = [sys.executable, "-X", "importtime", "-m", "distcl", *arguments]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    assert {line.rpartition("|")[2].strip() for line in lines} & (SLOW_TO_IMPORT | {"torch"}) == needed | {"torch"}
