import os
import tempfile
from pathlib import Path

import pytest

from install import ROOT
from install.images import Podman


@pytest.fixture(scope="session")
def podman():
    if os.geteuid() != 0:
        pytest.fail("these tests need root, for namespaces of their own")
    with tempfile.TemporaryDirectory() as folder:
        made = Podman(Path(folder))
        yield made
        made("rm", "--all", "--force", "--time=0")  # only ours are in that storage


@pytest.fixture(scope="session")
def node_image(podman):
    podman.build(ROOT / "packaging/images/Containerfile.node", "gpuswap-node")
    return "gpuswap-node"
