"""Serves moto, and keeps a machine running for each of its instances. It works in the bed's folder.

calls.jsonl    every EC2 request, with the access key that signed it. A machine's key is its instance id
no-capacity    while this file exists, requests for spot instances are refused
no-image       while this file exists, `docker pull` fails
"""

import base64
import email
import io
import itertools
import json
import re
import subprocess
import threading
import time
from pathlib import Path

from moto.cloudformation.responses import CloudFormationResponse
from moto.core import DEFAULT_ACCOUNT_ID
from moto.ec2.models import ec2_backends, elastic_network_interfaces
from moto.moto_server.werkzeug_app import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server
from werkzeug.wrappers import Request, Response

NO_CAPACITY = (
    "<Response><Errors><Error><Code>InsufficientInstanceCapacity</Code>"
    "<Message>There is no Spot capacity available that matches your request.</Message></Error></Errors></Response>"
)
moto = DomainDispatcherApplication(create_backend_app)
one_at_a_time = threading.Lock()  # so that no instance is seen half made
launches = {}


def cloud(environ, start_response):
    if not (signer := re.search(r"Credential=([^/]+)/[^/]+/[^/]+/ec2/", environ.get("HTTP_AUTHORIZATION", ""))):
        return moto(environ, start_response)
    request = Request(environ)
    body = request.get_data()
    call = request.form.to_dict()
    with one_at_a_time, open("calls.jsonl", "a") as calls:
        print(json.dumps(call | {"signer": signer[1]}), file=calls)
        if "InstanceMarketOptions.MarketType" in call and Path("no-capacity").exists():
            return Response(NO_CAPACITY, 500)(environ, start_response)
        response = Response.from_app(moto, environ | {"wsgi.input": io.BytesIO(body)}, buffered=True)
        if call["Action"] == "RunInstances":
            for instance in re.findall(r"<instanceId>(.*?)<", response.get_data(as_text=True)):
                launches[instance] = call
    return response(environ, start_response)


def boot(instance, number):
    folder = Path(instance.id).absolute()
    folder.mkdir()
    # In place of cloud-init, which runs the shell scripts among the parts.
    user_data = email.message_from_bytes(base64.b64decode(launches[instance.id].get("UserData", "")))
    scripts = [part.get_payload() for part in user_data.walk() if not part.is_multipart()]
    (folder / "user-data").write_text("\n".join(scripts))
    script = Path(__file__).with_name("aws_machine.sh")
    command = ["unshare", "--net", "--mount", "--pid", "--uts", "--mount-proc", "--fork", "--kill-child", "bash"]
    with (folder / "console.log").open("w") as log:
        machine = subprocess.Popen(
            [*command, script, instance.id, instance.private_ip, instance.public_ip], stdout=log, stderr=log
        )
    while Path(f"/proc/{machine.pid}/ns/net").readlink() == Path("/proc/self/ns/net").readlink():
        time.sleep(0.01)
    link = f"link add to{number} master cloud up type veth peer name eth0 netns {machine.pid}"
    subprocess.run(["ip", *link.split()], check=True)
    return machine


def main():
    # Moto would draw public addresses from a range that Amazon really uses.
    hosts = itertools.count(1)
    elastic_network_interfaces.random_public_ip = lambda: f"198.51.100.{next(hosts)}"
    # For a stack that has not changed, AWS makes an empty change set. Moto would refuse the request.
    CloudFormationResponse._validate_different_update = lambda *arguments: None
    threading.Thread(
        target=make_server("172.31.255.254", 5000, cloud, threaded=True).serve_forever, daemon=True
    ).start()
    backend, machines = ec2_backends[DEFAULT_ACCOUNT_ID]["us-west-2"], {}
    Path("ready").touch()
    while True:
        time.sleep(0.2)
        with one_at_a_time:
            for instance in backend.all_instances():
                if instance.id not in machines:
                    machines[instance.id] = boot(instance, len(machines))
                elif instance.state != "running":
                    machines[instance.id].kill()
                elif machines[instance.id].poll() is not None:  # it has powered itself off
                    ends = launches[instance.id].get("InstanceInitiatedShutdownBehavior") == "terminate"
                    (backend.terminate_instances if ends else backend.stop_instances)([instance.id])


if __name__ == "__main__":
    main()
