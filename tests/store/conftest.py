from unittest import mock

import pytest

from distcl.scheduling.executor import InProcessExecutor
from distcl.workflows.session import Session


@pytest.fixture(scope="module", autouse=True)
def without_ray():
    """What is stored does not depend on where the jobs run."""
    with mock.patch.object(Session, "_choose_executor", lambda *arguments: InProcessExecutor(use_gpu=False)):
        yield
