"""The GCP route. Ray's real provider talks to a stand-in for Compute Engine, and gcloud is a stand-in too."""

import json
import threading
import time
from datetime import datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from google.auth.credentials import AnonymousCredentials
from googleapiclient import discovery, discovery_cache

from distcl.cluster.ray_internals import node_provider
from distcl.errors import DistclError
from distcl.launch.cluster_file import ClusterFile
from distcl.launch.machines import end_machines, running_machines, this_user
from distcl.launch.providers.gcp import APIS, Gcp
from helpers import cli, needs_isolation

pytestmark = needs_isolation


@pytest.fixture
def file():
    assert cli("cluster", "init", "gcp", "--bucket=my-results", "--project=my-project", "--max-hours=2").status == 0
    return ClusterFile.read(Path("cluster.yaml"))


@pytest.fixture
def instances(monkeypatch):
    """The body of each instance that has been created and not deleted, by name. `None` among them denies access."""
    instances = {}

    class Compute(BaseHTTPRequestHandler):
        def answer(self, document):
            denied = None in instances
            content = json.dumps({"error": {"message": "Permission denied"}} if denied else document).encode()
            self.send_response(403 if denied else 200)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)

        def do_GET(self):
            listed = [body | {"status": "RUNNING"} for body in instances.values()]
            self.answer({"name": "operation", "status": "DONE", "items": listed})

        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            instances[body["name"]] = body
            self.answer({"name": "operation"})

        def do_DELETE(self):
            del instances[urlsplit(self.path).path.rpartition("/")[2]]
            self.answer({"name": "operation"})

    with ThreadingHTTPServer(("127.0.0.1", 0), Compute) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        local = {
            "credentials": AnonymousCredentials(),
            "client_options": {"api_endpoint": f"http://127.0.0.1:{server.server_port}/"},
        }
        build = discovery.build
        monkeypatch.setattr(discovery, "build", lambda *names, **options: build(*names, **options | local))
        yield instances
        server.shutdown()


def unknown_fields(value, schema, schemas):
    """What Google's own description of its API does not allow."""
    schema = schemas[schema["$ref"]] if "$ref" in schema else schema
    if isinstance(value, list):
        return [field for item in value for field in unknown_fields(item, schema["items"], schemas)]
    if isinstance(value, dict) and (known := schema.get("properties")):
        inner = [field for key in value.keys() & known for field in unknown_fields(value[key], known[key], schemas)]
        return [*(value.keys() - known), *inner]
    return [value] if value not in schema.get("enum", [value]) else []


@pytest.mark.usefixtures("stand_in")  # listing must work without ssh or rsync
def test_every_machine_is_a_valid_request_with_one_ending_and_can_be_listed_and_ended(file, instances):
    config = json.loads(Gcp(file).write_launcher_config().read_text())
    for node_type, kind in (("gpu", "worker"), ("head", "head")):
        tags = {"ray-node-name": f"ray-{kind}", "ray-node-type": kind, "ray-user-node-type": node_type}
        node_provider(config).create_node(config["available_node_types"][node_type]["node_config"], tags, 1)
    schemas = json.loads(discovery_cache.get_static_doc("compute", "v1"))["schemas"]
    head, worker = running_machines(file.document)
    assert (head.is_head, worker.is_head, head.owner) == (True, False, this_user())
    assert head.ends == worker.ends == pytest.approx(time.time() + 7200, abs=60)
    for body in instances.values():
        assert unknown_fields(body, schemas["Instance"], schemas) == []
        assert unknown_fields(body | {"scheduling": {"misspelt": 1}}, schemas["Instance"], schemas) == ["misspelt"]
        scheduling = body["scheduling"]
        assert datetime.fromisoformat(scheduling["terminationTime"]).timestamp() == head.ends
        assert scheduling["instanceTerminationAction"] == "DELETE"
    assert "g2-standard-8 worker" in cli("cluster", "status").out
    end_machines(file.document, [worker])
    assert list(instances) == [head.id]
    instances[None] = {}
    with pytest.raises(DistclError, match="Permission denied"):
        running_machines(file.document)


@pytest.mark.parametrize(
    ("gcloud", "message"),
    [
        ('[ "$1" != projects ]', "The project my-project is not there"),
        (f"echo {APIS[0]} {APIS[1]}", "missing: cloudresourcemanager.googleapis.com"),
    ],
)
def test_up_stops_before_ray_if_the_project_or_an_api_is_missing(file, stand_in, gcloud, message):
    stand_in("gcloud", gcloud)
    for name in ("ray", "ssh", "rsync"):
        stand_in(name)
    outcome = cli("cluster", "up", "--yes")
    assert (outcome.status, message in outcome.err, "ray up" in Path("calls").read_text()) == (2, True, False)
