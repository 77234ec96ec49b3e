from contextlib import nullcontext

import pytest

from distcl.cluster import runtime


@pytest.fixture(scope="module")
def shared_ray():
    """One embedded Ray for a module. The commands that run in the test's process use it, and start none."""
    with runtime.ray_session(None) as scratch, pytest.MonkeyPatch.context() as patch:
        patch.setattr(runtime, "ray_session", lambda address: nullcontext(scratch))
        yield scratch
