"""The REST API and the metrics, as other people's tools read them."""

import os
import re
import shutil
import subprocess
from pathlib import Path
from typing import Any

import jsonschema
import pytest
import requests
from openapi_spec_validator import validate
from openapi_spec_validator.readers import read_from_filename
from prometheus_client.parser import text_string_to_metric_families
from yarn_api_client import ResourceManager
from yarn_api_client.errors import APIError

from creel import CREEL, GUEST, PROGRAMS, REPOSITORY, Cluster, Token, wait_until

QUEUES = """
[queues.etl]
guarantee = "50%"
[queues."etl/nightly"]
guarantee = "50%"
"""


def assert_types(value: dict[str, Any], kinds: dict[type, str]) -> None:
    for kind, names in kinds.items():
        assert [name for name in names.split() if type(value.get(name)) is not kind] == []


def test_hadoops_client_finds_the_active_manager_reads_and_kills(cluster: Cluster) -> None:
    active = cluster.add_manager(config=f"storage.url = 'file://{cluster.root}/blobs'")
    standby = cluster.add_manager()
    cluster.add_node("n1", "--rack", "r1")
    app = cluster.submit("--name nap", "sleep")
    wait_until(lambda: cluster.state(app) == "running")
    yarn = ResourceManager([standby, active], auth=cluster.token())

    info = yarn.cluster_information().data["clusterInfo"]
    assert_types(info, {int: "id startedOn", str: "state resourceManagerVersion hadoopVersion"})
    assert info["haState"] == "ACTIVE"

    metrics = yarn.cluster_metrics().data["clusterMetrics"]
    assert {type(value) for value in metrics.values()} == {int}
    counted = "appsSubmitted appsRunning allocatedMB availableMB totalVirtualCores activeNodes"
    assert [metrics[name] for name in counted.split()] == [1, 1, 512, 1536, 2, 1]

    [node] = yarn.cluster_nodes(states=["RUNNING"]).data["nodes"]["node"]
    assert_types(node, {int: "lastHealthUpdate usedMemoryMB availMemoryMB", str: "healthReport"})
    assert (node["rack"], node["numContainers"], node["usedVirtualCores"]) == ("/r1", 1, 1)
    assert yarn.cluster_node(node["id"]).data["node"]["state"] == "RUNNING"

    [listed] = yarn.cluster_applications(states=["RUNNING"], name="nap").data["apps"]["app"]
    assert listed["id"] == app
    whole = "clusterId startedTime finishedTime elapsedTime allocatedMB memorySeconds vcoreSeconds"
    text = "user queue finalStatus trackingUI trackingUrl diagnostics applicationType"
    assert_types(listed, {int: whole, str: text, float: "progress", bool: "unmanagedApplication"})
    [attempt] = yarn.cluster_application_attempts(app).data["appAttempts"]["appAttempt"]
    assert (attempt["id"], attempt["nodeId"]) == (1, "n1")
    assert yarn.cluster_change_application_priority(app, -2).data == {"priority": -2}
    moved = requests.put(f"{active}/ws/v1/cluster/apps/{app}/queue", auth=cluster.token())
    assert moved.json()["RemoteException"]["exception"] == "MethodNotAllowedException"

    wait_until(lambda: yarn.cluster_application(app).data["app"]["elapsedTime"] > 1000)
    assert yarn.cluster_application_kill(app).data == {"state": "KILLED"}
    wait_until(lambda: yarn.cluster_metrics().data["clusterMetrics"]["appsKilled"] == 1)
    assert yarn.cluster_application(app).data["app"]["memorySeconds"] > 0
    with pytest.raises(APIError, match="401"):
        ResourceManager([active], auth=Token("none")).cluster_metrics()


def test_the_scheduler_has_the_shape_of_its_policy(cluster: Cluster) -> None:
    url = cluster.add_manager(config=QUEUES)
    cluster.add_node("n1", cpu=4)
    yarn = ResourceManager([url], auth=cluster.token())

    def describe(policy: str) -> Any:
        (cluster.root / "creel.toml").write_text(f"scheduler.policy = '{policy}'\n{QUEUES}")
        cluster.run("admin", "reload")
        info = yarn.cluster_scheduler().data["scheduler"]["schedulerInfo"]
        assert info["type"] == f"{policy}Scheduler"
        return info

    [etl] = describe("fair")["rootQueue"]["childQueues"]["queue"]
    [nightly] = etl["childQueues"]["queue"]
    assert nightly["queueName"] == "root.etl.nightly"
    assert nightly["minResources"] == {"memory": 1024, "vCores": 1}
    describe("capacity")
    nightly = yarn.cluster_scheduler_queue("nightly")
    assert (nightly["capacity"], nightly["absoluteCapacity"]) == (50.0, 25.0)
    assert describe("fifo")["totalNodeCapacity"] == 4096


def test_answers_match_the_openapi_description(cluster: Cluster) -> None:
    url, token = cluster.add_manager(), cluster.token()
    served = cluster.root / "openapi.yaml"
    served.write_bytes(requests.get(f"{url}/api/v1/openapi.yaml").content)
    spec: Any = read_from_filename(str(served))[0]
    validate(spec)
    cluster.add_node("n1")
    values = {"folder": "f", "path": "p.wasm"}
    untried = {op["operationId"] for op in _operations(spec).values()}

    def call(name: str, **options: Any) -> requests.Response:
        (path, method), operation = next(
            item for item in _operations(spec).items() if item[1]["operationId"] == name
        )
        where = f"{url}/api/v1{path.format(**values)}"
        response = requests.request(method, where, auth=token, **options)
        assert "json" not in options or "requestBody" in operation
        content = operation["responses"][str(response.status_code)].get("content", {})
        assert not content or response.headers["content-type"].split(";")[0] in content
        if "application/json" in content:
            schema = {**content["application/json"]["schema"], "components": spec["components"]}
            jsonschema.validate(response.json(), schema)
        untried.discard(name)
        return response

    call("upload", data=Path(GUEST).read_bytes())
    script = ["write", "o{}", "hi", "then", "exit", "{}"]
    job = {"program": "p.wasm", "array": "0-1", "output": ["o{}"], "args": script}
    values["id"] = call("submit", params={"folder": "f"}, json=job).json()["id"]
    assert call("getApp", params={"wait": "10m"}).json()["tasks"]["failed"] == 1
    values["path"] = "o0"
    for name in sorted(untried - {"retry", "setPriority", "removeApp"}):
        call(name)
    call("retry")
    call("getApp", params={"wait": "10m"})
    call("removeApp")
    values["id"] = cluster.submit("", "sleep")
    call("setPriority", json={"priority": 2})
    values["id"] += "0"

    refused = spec["components"]["responses"]["Refused"]["content"]["application/json"]["schema"]
    for auth in [token, None]:
        error = requests.get(f"{url}/api/v1/apps/{values['id']}", auth=auth).json()
        jsonschema.validate(error, {**refused, "components": spec["components"]})


def _operations(spec: Any) -> dict[tuple[str, str], Any]:
    return {
        (path, method): operation
        for path, methods in spec["paths"].items()
        for method, operation in methods.items()
    }


def test_the_manuals_script_runs_a_job(cluster: Cluster) -> None:
    url = cluster.add_manager()
    cluster.add_node("n1")
    shutil.copy(PROGRAMS["PRIMES"], cluster.root)
    script = re.findall(r"```sh\n(.*?)```", (REPOSITORY / "docs/rest.md").read_text(), re.S)
    path = f"{Path(CREEL).parent}:{os.environ['PATH']}"
    printed = subprocess.check_output(
        ["bash", "-euo", "pipefail", "-c", "\n".join(script)],
        cwd=cluster.root,
        env={**cluster.environment(), "URL": url, "PATH": path},
        text=True,
    )
    assert "1229\n1033\n983\n" in printed


def test_prometheus_reads_every_metric_and_the_manual_names_it(cluster: Cluster) -> None:
    url = cluster.add_manager(config=QUEUES)
    node = cluster.add_node("n1", "--http", "127.0.0.1:0")
    text = requests.get(f"{url}/metrics", auth=cluster.token()).text
    text += requests.get(re.findall(r"http://\S+", node)[0]).text
    samples = [one for family in text_string_to_metric_families(text) for one in family.samples]
    values = {(sample.name, *sample.labels.values()): sample.value for sample in samples}
    assert values["creel_queue_guarantee_vcores", "etl/nightly"] == 0.5
    assert values["creel_nodes", "running"] == values["creel_node_healthy",] == 1
    manual = (REPOSITORY / "docs/monitoring.md").read_text()
    names = {re.sub("_(vcores|memory_bytes|disk_bytes)$", "_*", name) for name, *_ in values}
    assert [name for name in names if name not in manual and name.startswith("creel")] == []


def test_https_keeps_its_own_certificate_or_takes_one(cluster: Cluster) -> None:
    url = cluster.add_manager("--http", "0.0.0.0:0")
    chain, key = (str(cluster.root / "m0" / name) for name in ["http-cert.pem", "http-key.pem"])
    made = Path(chain).read_text()
    assert url.startswith("https://")
    assert requests.get(f"{url}/ws/v1/cluster/info", auth=cluster.token(), verify=chain).ok
    assert Path(key).stat().st_mode & 0o077 == 0

    node = cluster.add_node("n1", "--http", "127.0.0.1:0", "--http-cert", chain, "--http-key", key)
    assert requests.get(re.findall(r"https://\S+", node)[0], verify=chain).ok

    cluster.stop()
    assert cluster.add_manager("--http", "0.0.0.0:0") == url
    assert Path(chain).read_text() == made
