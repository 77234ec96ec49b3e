import os
import shlex

import pytest

from distcl.launch import cloud, tools


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    """Makes programs that log their arguments and then run a script. No real tool of that name is reachable."""
    folder = tmp_path / "bin"
    folder.mkdir()
    monkeypatch.setattr(tools, "tool_environment", lambda: os.environ | {"PATH": str(folder)})

    def make(name, script=""):
        header = f"#!/bin/bash\nPATH={shlex.quote(str(folder) + ':' + os.environ['PATH'])}\n"
        (folder / name).write_text(f'{header}echo {name} "$@" >> {tmp_path}/calls\n{script}\n')
        (folder / name).chmod(0o755)

    return make


@pytest.fixture(autouse=True)
def private_user_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setattr(cloud, "user_cache_path", lambda name: tmp_path_factory.getbasetemp() / "user-cache")
