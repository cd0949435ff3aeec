"""gpuswap for JupyterHub on one machine, where each user has a Unix account and gpuswapd runs.

In your own jupyterhub_config.py:  load_subconfig("/usr/share/gpuswap/jupyterhub/jupyterhub_config.py")
"""

import shutil
import sys
from pathlib import Path

config = get_config()  # type: ignore[name-defined]  # noqa: F821

# Every kernel and terminal is then under the shim, as the tenant whose account it runs in.
gpuswap = shutil.which("gpuswap")
if gpuswap is None:
    raise SystemExit("gpuswap is not on JupyterHub's PATH")
config.Spawner.environment.update(
    {"LD_PRELOAD": str(Path(gpuswap).resolve().parents[1] / "lib/libgpuswap.so")}
)
config.Spawner.env_keep.append("GPUSWAP_DIR")

# The culler ends a server, and its variables with it. gpuswap gives an idle notebook's GPU back after 10 minutes and
# its host memory after 2 hours, and loses nothing; so the culler can wait for a week.
CULL_AFTER_SECONDS = 7 * 24 * 3600
config.JupyterHub.services.append(
    {
        "name": "idle-culler",
        "command": [sys.executable, "-m", "jupyterhub_idle_culler", f"--timeout={CULL_AFTER_SECONDS}"],
    }
)
config.JupyterHub.load_roles.append(
    {
        "name": "idle-culler",
        "services": ["idle-culler"],
        "scopes": ["list:users", "read:users:activity", "read:servers", "delete:servers"],
    }
)
