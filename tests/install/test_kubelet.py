"""The chart, its image and users' pods, with a real API server, scheduler, kubelet and containerd."""

import asyncio
import contextlib
import json
import os
import time
from unittest import mock

import pytest
import yaml

from harness import MiB, wait_until
from harness.gpu import OUT_OF_MEMORY
from harness.machine import Machine
from harness.program import Program
from install import ROOT, guest, packaged
from install.control_plane import BIN, GATES, ControlPlane, claiming_pod, pod
from install.images import CELLS

pytestmark = pytest.mark.slow
PATIENCE = 600  # the guest is slow
SIZE = 140 * MiB
HUB_VALUES = yaml.safe_load((ROOT / "packaging/jupyterhub/values.yaml").read_text())
VALUES = {
    "image": {"repository": "localhost/gpuswap-node", "tag": "latest", "pullPolicy": "Never"},
    "dra": True,
    "unit": "4MiB",
    "interval": "1s",
    "idleAfter": "1h",
    "quotas": '[tenants."ada@example.org"]\nquota = "150M"\n',
}


class Cluster(ControlPlane):
    def chart(self):
        return packaged("*.tgz")

    def until(self, condition, what):
        return wait_until(
            lambda: condition() or time.sleep(0.5), f"{what}; see {self.folder}/console", PATIENCE
        )

    def is_running(self, name, space="lab"):
        return self.get("pod", name, f"--namespace={space}")["status"]["phase"] == "Running"

    def ours(self, app):
        pods = (self.get("pods", "--namespace=gpuswap", f"--selector=app=gpuswap-{app}") or {}).get(
            "items", []
        )
        ready = [each for each in pods if each["status"].get("containerStatuses", [{}])[0].get("ready")]
        return next(
            (each["metadata"]["name"] for each in ready if "deletionTimestamp" not in each["metadata"]), None
        )

    def restart(self, app):
        self.kubectl("delete", "pod", self.ours(app), "--namespace=gpuswap")
        self.until(lambda: self.ours(app), f"the {app} is back")

    def gpuswap(self, *arguments):
        return json.loads(
            self.kubectl(
                "exec", self.ours("daemon"), "--namespace=gpuswap", "--", "gpuswap", *arguments, "--json"
            )
        )

    def offer(self):
        return int(
            (self.get("node", guest.NODE) or {"status": {"allocatable": {}}})["status"]["allocatable"].get(
                "gpuswap.io/memory", 0
            )
        )

    def holder(self, name):
        """It has none of the pod's GPUSWAP variables."""
        self.until(lambda: self.is_running(name), f"{name} runs")
        command = self.command(
            "exec", "-i", name, "--namespace=lab", "--", "env", "-u", "GPUSWAP_DIR", *CELLS
        )
        program = Program(*self.machine.spawn(command))
        program.run(f"start(); data = Buffer({SIZE})")
        return program

    def clear(self):
        self.kubectl("delete", "pods", "--all", "--namespace=lab")
        self.until(lambda: not self.gpuswap("tenant", "list"), "the pods' sockets are gone")


@pytest.fixture(scope="module")
def cluster(podman, node_image, tmp_path_factory):
    with contextlib.closing(Machine(tmp_path_factory.mktemp("cluster"))) as machine:
        made = Cluster(machine)
        own = [f"--kubeconfig={made.kubeconfig}", "--leader-elect=false", "--secure-port=0", GATES]
        made.start(BIN / "kube-scheduler", *own)
        made.start(BIN / "kube-controller-manager", *own, f"--root-ca-file={made.certificate}")
        made.add_namespace("lab")
        guest.boot(made, podman, [node_image])
        made.install(**VALUES)
        made.until(lambda: made.offer() == 128 and made.ours("daemon"), "the node offers twice the card")
        yield made
    (made.folder / "guest.img").unlink()


def spawned_for(cluster, user):
    """The pod that JupyterHub's KubeSpawner makes with our settings."""
    from kubernetes_asyncio.client import ApiClient
    from kubespawner import KubeSpawner

    async def make():
        account = mock.Mock(url="/", id=1, escaped_name=user)
        account.name = user
        spawner = KubeSpawner(
            _mock=True, user=account, namespace="lab", pod_name_template="notebook", uid=1000
        )
        spawner.image, spawner.image_pull_policy, spawner.cmd = (
            "localhost/stock",
            "Never",
            ["sleep", "infinity"],
        )
        spawner.extra_resource_limits = HUB_VALUES["singleuser"]["extraResource"]["limits"]
        spawner.extra_pod_config = {"terminationGracePeriodSeconds": 0}
        spawner.get_env = dict
        async with ApiClient() as client:
            manifest = await spawner.get_pod_manifest()
            manifest.metadata.namespace = spawner.namespace
            return client.sanitize_for_serialization(manifest)

    with (
        mock.patch.dict(os.environ, KUBECONFIG=str(cluster.kubeconfig)),
        mock.patch("kubespawner.spawner.load_config"),
    ):
        return asyncio.run(make())


def take_turns_through_restarts(cluster, programs):
    for app in (None, "daemon", "agent"):
        if app:
            cluster.restart(app)
        for program in programs * 2:
            program.run("data.check()")
    status = cluster.gpuswap("status")
    assert status["gpus"][0]["allocated_bytes"] == 2 * SIZE > status["gpus"][0]["total_bytes"]
    assert all(session["swapped_in_bytes"] for session in status["sessions"])
    assert [program.run(f"code_of(lambda: allocate({30 * MiB}))") for program in programs] == [
        OUT_OF_MEMORY
    ] * 2
    return status


def test_two_pods_that_ask_for_more_than_the_card_compute_rightly_through_restarts(cluster):
    cluster.create(spawned_for(cluster, "ada@example.org"), pod("job", 40))
    programs = [cluster.holder(name) for name in ("notebook", "job")]
    # The first has less by its tenant's quota than it asked for.
    assert [program.run("memory_info()[1]") for program in programs] == [150 * MiB, 160 * MiB]
    status = take_turns_through_restarts(cluster, programs)
    assert sorted(session["tenant"] for session in status["sessions"]) == ["ada@example.org", "lab"]
    assert HUB_VALUES["cull"]["timeout"] > status["tenants"][0]["hibernate_after_seconds"]
    assert "hostPath" not in json.dumps(cluster.get("pods", "--namespace=lab"))
    assert "/shims/" in programs[0].run("open('/proc/self/mountinfo').read()")
    cluster.clear()


def test_two_claims_do_the_same(cluster):
    cluster.create(
        *claiming_pod("first", "160Mi"),
        *claiming_pod("second", "160Mi", annotations={"hub.jupyter.org/username": "józef"}),
    )
    status = take_turns_through_restarts(cluster, [cluster.holder(name) for name in ("first", "second")])
    assert sorted(session["tenant"] for session in status["sessions"]) == ["j-c3-b3zef", "lab"]
    cluster.clear()


def test_an_init_container_has_its_own_limit(cluster):
    for name, units in (("alone", 0), ("followed", 10)):
        made = pod(name, units)
        check = "from harness.gpu import *; start(); assert memory_info()[1] == 20 << 20"
        made["spec"]["initContainers"] = [
            pod(name, 5)["spec"]["containers"][0] | {"name": "init", "command": ["python3", "-c", check]}
        ]
        cluster.create(made)
        cluster.until(lambda name=name: cluster.is_running(name), f"{name} is past its init container")
    cluster.clear()


def test_a_node_whose_units_are_all_given_to_idle_pods_still_takes_work(cluster):
    cluster.create(pod("one", 64), pod("two", 64))
    sleepers = [cluster.holder(name) for name in ("one", "two")]
    cluster.create(pod("three", 40))
    cluster.until(
        lambda: "Insufficient gpuswap.io/memory"
        in json.dumps(cluster.get("pod", "three", "--namespace=lab")),
        "it waits",
    )
    cluster.install(**VALUES | {"idleAfter": "2s"})
    for program in (cluster.holder("three"), *sleepers):
        program.run("data.check()")
    cluster.clear()
