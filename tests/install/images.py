"""Root file systems from Debian's packages, and a Podman whose storage, /run and CDI specs are the test's own."""

import fcntl
import hashlib

from harness.machine import BUILD, TESTS
from harness.program import Program
from install import CACHE, ROOT, run

STOCK = ["python3", "python3-venv", "openssh-client", "openssh-server", "tmux"]
MACHINE = "EMULATED_GPU_MACHINE"
CELLS = ["python3", "-m", "harness.cells"]


def root_file_system(suite, packages):
    """As a tar file, which is kept from run to run."""
    tar = CACHE / f"images/{suite}-{hashlib.sha256(repr(packages).encode()).hexdigest()[:12]}.tar"
    tar.parent.mkdir(parents=True, exist_ok=True)
    with tar.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not tar.exists():
            draft = tar.with_suffix(".new.tar")
            lean = ["--dpkgopt=force-unsafe-io", "--dpkgopt=path-exclude=/usr/share/locale/*"]
            run(
                "mmdebstrap",
                "--quiet",
                "--variant=apt",
                *lean,
                f"--include={','.join(packages)}",
                suite,
                draft,
            )
            draft.rename(tar)
    return tar


class Podman:
    def __init__(self, folder):
        self.folder = folder
        self.cdi = folder / "run/cdi"
        self.cdi.mkdir(parents=True)
        apart = 'cp -L /etc/resolv.conf "$0/resolv.conf"; mount --bind "$0/resolv.conf" /etc/resolv.conf; '
        apart += 'mount --bind "$0/run" /run && exec "$@"'
        self.command = [
            "unshare",
            "--mount",
            "sh",
            "-c",
            apart,
            folder,
            "podman",
            "--root",
            folder / "storage",
        ]
        self.command += "--runtime runc --events-backend none --cgroup-manager cgroupfs".split()
        self.limits = ["--ulimit", "nofile=4096:4096", "--ulimit", "nproc=4096:4096"]
        self("import", root_file_system("bookworm", STOCK), "stock")

    def __call__(self, *arguments):
        return run(*self.command, *arguments)

    def build(self, file, tag, *flags):
        """With the network, for the packages."""
        source = ["--file", file, "--build-arg", "BASE=stock", "--pull-never", "--layers=false"]
        self("build", *source, "--network", "host", *self.limits, *flags, "--tag", tag, ROOT / "dist")

    def run_command(self, machine, *arguments):
        """The container has no network. It has the driver, as the vendor's runtime would give it, and the harness."""
        driver = BUILD / ("lib/emulator/amd" if machine.amd else "lib/emulator")
        flags = [f"--volume={driver}:/driver:ro", f"--volume={TESTS}:/tests:ro"]
        flags += [f"--volume={machine.env[MACHINE]}:/emulated", f"--env={MACHINE}=/emulated"]
        flags += ["--env=LD_LIBRARY_PATH=/driver", "--env=PYTHONPATH=/tests", "--env=TEST_VENDOR"]
        return [*self.command, "run", "-i", "--rm", "--network=none", *self.limits, *flags, *arguments]

    def program(self, machine, *arguments):
        return Program(*machine.spawn(self.run_command(machine, *arguments, *CELLS)))

    def shell(self, machine, *arguments, script):
        return run(*self.run_command(machine, *arguments, "sh", "-ec", script), env=machine.environment({}))
