"""Each use of Ray's private API, against the real Ray. An upgrade of Ray that breaks one fails here by name."""

import inspect
import os
import re
import socket
import subprocess
import sys
import time
from importlib.metadata import version
from pathlib import Path
from urllib.parse import urlsplit

import jsonschema
import psutil
import pytest

import distcl
from autoscaling_head import autoscaling_head
from distcl.cluster import ray_internals
from distcl.cluster.compute import Allocation, this_machine
from distcl.store.folder import Folder
from distcl.store.state_store import StateStore
from helpers import needs_isolation, uses_ray, uses_rays_port, wait_until, write_method
from testbed import ENVIRONMENT

# In a process of its own, because it must import Ray before the variables are set.
REREAD = """
import os
from ray._private import ray_constants
from ray._raylet import AuthenticationTokenLoader, Config
from distcl.cluster.ray_internals import reread_environment

def seen_by_ray():
    token = AuthenticationTokenLoader.instance().get_token_for_http_header()
    return ray_constants.ENABLE_RAY_CLUSTER, Config.metrics_report_interval_ms(), list(token.values())

os.environ.update(RAY_AUTH_MODE="token")
for cluster, interval, token in [(True, 1234, "first"), (False, 5678, "second")]:
    os.environ.update(
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=str(int(cluster)),
        RAY_metrics_report_interval_ms=str(interval),
        RAY_AUTH_TOKEN=token,
    )
    expected = cluster, interval, [f"Bearer {token}"]
    assert seen_by_ray() != expected
    reread_environment()
    assert seen_by_ray() == expected, seen_by_ray()
"""


def test_each_function_has_a_test():
    functions = [
        name
        for name, each in vars(ray_internals).items()
        if getattr(each, "__module__", "") == ray_internals.__name__ and not name.startswith("_")
    ]
    assert functions
    assert [name for name in functions if not any(test.startswith(f"test_{name}_") for test in globals())] == []


def test_reread_environment_replaces_what_ray_has_cached():
    assert subprocess.run([sys.executable, "-c", REREAD]).returncode == 0


def test_launcher_schema_is_the_one_that_ray_validates_with():
    from ray.autoscaler._private.util import validate_config

    config = {"cluster_name": "a", "provider": {"type": "aws"}, "max_workers": "many"}
    with pytest.raises(jsonschema.ValidationError) as theirs:
        validate_config(config)
    with pytest.raises(jsonschema.ValidationError) as ours:
        jsonschema.validate(config, ray_internals.launcher_schema())
    assert ours.value.message == theirs.value.message


def test_bootstrap_config_is_where_the_launcher_puts_it():
    from ray.autoscaler._private import commands

    assert f'"~/{ray_internals.bootstrap_config(Path()).name}"' in inspect.getsource(commands)


@uses_ray
@pytest.mark.slow
def test_only_needed_processes_leaves_out_the_server_that_probes_the_clouds(shared_ray):
    commands = " ".join(" ".join(each.cmdline()) for each in psutil.Process().children() if each.status() != "zombie")
    assert "raylet" in commands and "--minimal" in commands
    assert not re.search(r"dashboard/dashboard\.py|monitor\.py", commands)


@uses_ray
@pytest.mark.slow
def test_trials_on_started_workers_leaves_tunes_actors_without_variables_of_their_own(shared_ray):
    from ray.tune import Trainable
    from ray.tune.execution.class_cache import _ActorClassCache

    assert _ActorClassCache().get(type("Trial", (Trainable,), {}))._default_options["runtime_env"] == {}


def test_callbacks_uncounted_replaces_what_tune_calls():
    from ray.tune import tune

    assert "air_usage.tag_callbacks(" in inspect.getsource(tune.run)
    with ray_internals.callbacks_uncounted():
        tune.air_usage.tag_callbacks([None])
        assert tune.air_usage.tag_callbacks.call_count == 1


@pytest.mark.parametrize(("has_state_api", "skipped"), [(True, 1), (False, 2)])
def test_skip_helper_actors_leaves_a_trainers_other_callbacks(has_state_api, skipped, tmp_path):
    from ray.train import RunConfig
    from ray.train.torch import TorchTrainer

    trainer = TorchTrainer(lambda: None, run_config=RunConfig(storage_path=str(tmp_path)))
    before = len(trainer._create_default_callbacks())
    ray_internals.skip_helper_actors(trainer, has_state_api)
    assert len(trainer._create_default_callbacks()) == before - skipped


@pytest.fixture(scope="module")
def head(tmp_path_factory):
    folder = tmp_path_factory.mktemp("head")
    with autoscaling_head(folder, dashboard=True):
        yield folder


@needs_isolation
@pytest.mark.slow
@uses_rays_port
def test_autoscaler_config_is_found_for_its_own_cluster_alone(head):
    assert ray_internals.autoscaler_config("127.0.0.1:6379") == head / "cluster.json"
    assert ray_internals.autoscaler_config("127.0.0.1:6380") is None


@needs_isolation
@pytest.mark.slow
@uses_rays_port
def test_server_ray_version_is_what_the_jobs_api_answered(head):
    program = (
        "from ray.job_submission import JobSubmissionClient as Client; "
        "from distcl.cluster.ray_internals import server_ray_version; "
        "print(server_ray_version(Client('http://127.0.0.1:8265')))"
    )
    printed = subprocess.check_output([sys.executable, "-c", program], env=os.environ | ENVIRONMENT, text=True)
    assert printed.split()[-1] == version("ray")


@uses_ray
@pytest.mark.slow
def test_free_tcp_address_is_this_nodes_and_can_be_bound(shared_ray):
    address = urlsplit(ray_internals.free_tcp_address())
    assert (address.scheme, address.hostname) == ("tcp", "127.0.0.1")
    with socket.create_server((address.hostname, address.port)) as server:
        assert server.getsockname()[1] == address.port


@uses_ray
@pytest.mark.slow
def test_kill_train_controllers_ends_a_group_that_still_waits_for_its_workers(shared_ray):
    from distcl.cluster.worker_group import WorkerGroupPool  # imports Ray, which must follow the fixture

    too_many = int(this_machine()[0]["CPU"]) + 1
    pool = WorkerGroupPool(Allocation(workers=too_many, cpus=1, gpus=0), shared_ray, embedded=True)
    assert pool.acquire(1) is None
    pool.close()
    assert [group.thread.is_alive() for group in pool.groups] == [False]


@needs_isolation
@pytest.mark.slow
@uses_rays_port
def test_autoscaler_process_is_rays_monitor(head):
    assert ray_internals.autoscaler_process("127.0.0.1:6379").cmdline()[2].endswith("autoscaler/v2/monitor.py")


@needs_isolation
def test_node_provider_is_the_launchers_for_that_cloud_and_cluster():
    provider = ray_internals.node_provider(
        {
            "cluster_name": "mine",
            "provider": {
                "type": "aws",
                "region": "us-west-2",
                "aws_credentials": {"aws_access_key_id": "a", "aws_secret_access_key": "b"},
            },
        }
    )
    assert (type(provider).__name__, provider.cluster_name) == ("AWSNodeProvider", "mine")


@uses_ray
@pytest.mark.exhaustive
def test_keep_idle_actors_saves_a_races_workers_between_rounds(shared_ray):
    Path("signed.py").write_text(
        "import distcl, os\n"
        "class Signed(distcl.Method):\n"
        "    def consolidate(self, task):\n"
        "        super().consolidate(task)\n"
        "        task.diagnostics['process'] = os.getpid()\n"
    )
    options = {"method": "signed.py", "preset": "smoke", "gpus_per_worker": 0, "verdict": False}
    distcl.tune("digits", space={"train.lr": [0.01, 0.02, 0.03, 0.04]}, budget=30, out="study", **options)
    processes = {scores.history[-1]["process"] for scores in StateStore(Folder("study")).all_scores()}
    assert len(processes) <= this_machine()[0]["CPU"]


@uses_ray
@pytest.mark.exhaustive
def test_kill_trial_ends_a_worker_that_hangs(shared_ray):
    method = write_method(
        loss="open('/'.join([os.path.dirname(__file__), f'{os.getpid()}.pid']), 'w'); time.sleep(1e6)"
    )
    options = {"method": method, "preset": "smoke", "gpus_per_worker": 0, "settings": {"train.stall_minutes": 0.06}}
    with pytest.raises(distcl.DistclError, match="It hung 2 times"):
        distcl.tune("digits", space={"train.lr": [0.01]}, **options)
    workers = [int(path.stem) for path in Path().glob("*.pid")]
    assert len(workers) == 2
    wait_until(lambda: not any(map(psutil.pid_exists, workers)), "the workers to end", 30)


def test_raylet_messages_hidden_keeps_a_dead_workers_paragraph_off_the_screen(capsys):
    from ray._private import worker

    message = {"lines": ["A worker died"], "pid": "raylet", "is_err": False}
    assert "print_to_stdstream(" in inspect.getsource(worker.listen_error_messages)
    with ray_internals.raylet_messages_hidden():
        worker.print_to_stdstream(message, ignore_prefix=False)
    assert capsys.readouterr().out == ""


@uses_ray
@pytest.mark.slow
def test_autoscaler_activity_is_none_on_a_fixed_cluster(shared_ray):
    """launch/test_aws.py sees a real autoscaler at work."""
    assert ray_internals.autoscaler_activity() is None


@uses_ray
@pytest.mark.slow
def test_log_folder_has_the_heads_logs(shared_ray):
    assert (ray_internals.log_folder() / "gcs_server.out").exists()


def test_autoscaler_error_is_the_latest_since_the_job_began(tmp_path):
    """The lines are of the form that launch/test_aws.py gets from a real autoscaler."""
    noon = time.mktime((2026, 1, 1, 12, 0, 0, 0, 0, -1))
    assert ray_internals.autoscaler_error(tmp_path, noon) is None
    (tmp_path / "monitor.log").write_text(
        "2026-01-01 12:00:01,100\tINFO a.py:1 -- Failed to launch 1 nodes of type gpu: No quota.\n"
        "2026-01-01 12:00:09,100\tINFO a.py:1 -- Ray installation failed on instance i-1: status: update-failed\n"
    )
    assert ray_internals.autoscaler_error(tmp_path, noon) == "No quota."
    (tmp_path / "monitor.out").write_text(
        "2026-01-01 12:00:07,100\tVINFO a.py:1 -- Running `\x1b[1mdocker pull a\x1b[22m`\n"
        "manifest unknown\r\n"
        "2026-01-01 12:00:08,100\tERR a.py:1 -- \x1b[31mNew status: \x1b[1mupdate-failed\x1b[39m\n"
    )
    assert ray_internals.autoscaler_error(tmp_path, noon) == "A new machine failed its set-up: manifest unknown"
    assert ray_internals.autoscaler_error(tmp_path, noon + 60) is None
