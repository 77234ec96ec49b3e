import os
import shutil
import subprocess
import sys
import zipfile

import pytest

from helpers import ROOT, SMOKE


@pytest.mark.slow
def test_a_wheel_holds_everything_and_plans_a_search_and_a_cluster_from_elsewhere(tmp_path):
    source = shutil.copytree(ROOT, tmp_path / "source", ignore=shutil.ignore_patterns(".*", "*.egg-info", "distcl-out"))
    subprocess.run([sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", "dist", source], check=True)
    wheel = zipfile.ZipFile(next(tmp_path.glob("dist/*.whl")))
    wheel.extractall("site")
    files = [path for path in (ROOT / "distcl").rglob("*") if path.is_file() and path.suffix != ".pyc"]
    assert {path.relative_to(ROOT).as_posix() for path in files} <= set(wheel.namelist())
    program = "import distcl.cli.app as app; assert 'site' in app.__file__; app.main()"
    for arguments in (["tune", *SMOKE, "--dry-run"], ["cluster", "init", "aws"]):
        environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
        subprocess.run([sys.executable, "-c", program, *arguments], env=environment, check=True)
    assert "head_node_type" in (tmp_path / "cluster.yaml").read_text()
