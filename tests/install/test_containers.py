"""Podman containers, from a stock image through CDI and from our own images."""

import json

import pytest

from harness import MiB, wait_until
from harness.gpu import OUT_OF_MEMORY
from install import ROOT, run

LOGIN = """
    mkdir -p /run/sshd ~/.ssh && ssh-keygen -q -N '' -f ~/.ssh/id_rsa && cp ~/.ssh/id_rsa.pub ~/.ssh/authorized_keys
    /usr/sbin/sshd
    ssh -o StrictHostKeyChecking=no 127.0.0.1 "env | grep -c 'GPUSWAP\\|LD_PRELOAD'; \\
      EMULATED_GPU_MACHINE=/emulated LD_LIBRARY_PATH=/driver PYTHONPATH=/tests python3 -c \\
      'from harness.gpu import *; start(); print(memory_info()[1], code_of(lambda: allocate(30 << 20)))'"
"""


@pytest.fixture
def attached(podman, machine, tmp_path):
    """A node with the tarball's programs, and a CDI device for each of two tenants."""
    run("tar", "-C", tmp_path, "--strip-components=1", "-xf", *(ROOT / "dist").glob("*.tar.gz"))
    machine.gpuswap = tmp_path / "bin/gpuswap"
    machine.start_daemon(program=tmp_path / "bin/gpuswapd")
    for tenant, quota in (("ada", "150M"), ("bob", "200M")):
        machine.cli("quota", "set", tenant, quota)
        machine.cli("tenant", "attach", tenant)
    machine.cli("tenant", "attach", "bob", "--name", "small", "--quota", "20M")
    (podman.cdi / "gpuswap.json").write_text(machine.cli("tenant", "cdi").stdout)
    return machine


@pytest.mark.both_vendors
def test_two_containers_of_a_stock_image_oversubscribe_the_card_as_two_tenants(podman, attached):
    programs = [
        podman.program(attached, f"--device=gpuswap.io/tenant={name}", "--user=1000", "stock")
        for name in ("ada", "bob")
    ]
    for program in programs:
        program.run(f"start(); data = Buffer({attached.big})")
    for program in programs * 2:
        program.run("data.check()")
    status = attached.status()
    assert [session["tenant"] for session in status["sessions"] if session["swapped_in_bytes"]] == [
        "ada",
        "bob",
    ]
    assert status["gpus"][0]["allocated_bytes"] > attached.card
    assert [program.run(f"code_of(lambda: allocate({20 * MiB}))") for program in programs] == [
        OUT_OF_MEMORY,
        0,
    ]
    attached.restart_daemon(program=attached.gpuswap.with_name("gpuswapd"))
    for program in programs:
        program.run("data.check()")
        assert program.end() == 0


def test_the_quota_holds_after_an_ssh_login_has_dropped_the_environment(podman, attached):
    output = podman.shell(
        attached,
        "--device=gpuswap.io/tenant=bob.small",
        "--cap-add=AUDIT_WRITE,SYS_CHROOT",
        "stock",
        script=LOGIN,
    )
    assert output.split() == ["0", str(20 * MiB), str(OUT_OF_MEMORY)]


@pytest.mark.both_vendors
def test_the_node_image_serves_programs_on_the_host(podman, node_image, machine):
    machine.runtime.mkdir()
    flags = ["--pid=host", f"--volume={machine.runtime}:/run/gpuswap", "--name=daemon", "--replace"]
    machine.spawn(podman.run_command(machine, *flags, node_image))
    wait_until((machine.runtime / "admin.sock").exists, "the daemon listens")
    programs = [machine.holder(machine.big) for _ in range(2)]
    for program in programs * 2:
        program.run("data.check()")
    assert machine.printed_status()["gpus"][0]["vendor"] == machine.env["TEST_VENDOR"]
    podman("stop", "daemon")


@pytest.mark.slow
def test_the_notebook_image_has_a_kernel_under_the_shim_and_takes_a_second_one_from_cdi(podman, attached):
    (podman.folder / "pip.conf").write_text("[global]\ncert = /trusted.crt\n")  # whom this machine trusts
    trust = [
        "--volume=/etc/ssl/certs/ca-certificates.crt:/trusted.crt:ro",
        f"--volume={podman.folder}/pip.conf:/etc/pip.conf:ro",
    ]
    podman.build(ROOT / "packaging/images/Containerfile.notebook", "notebook", *trust)
    cell = "from harness.gpu import *; start(); Buffer(8 << 20).check(); "
    cell += "open('total', 'w').write(str(memory_info()[1]))"
    cells = [
        {
            "cell_type": "code",
            "id": "a",
            "metadata": {},
            "outputs": [],
            "execution_count": None,
            "source": cell,
        }
    ]
    book = attached.folder / "book.ipynb"
    book.write_text(json.dumps({"cells": cells, "metadata": {}, "nbformat": 4, "nbformat_minor": 5}))
    script = "cd && cp /book.ipynb . && jupyter lab --version >&2 && jupyter execute book.ipynb && cat total"
    for way in (
        "--device=gpuswap.io/tenant=ada",
        f"--volume={attached.runtime}/containers/ada/default:/run/gpuswap:ro",
    ):
        assert podman.shell(
            attached, way, f"--volume={book}:/book.ipynb:ro", "notebook", script=script
        ) == str(150 * MiB)
