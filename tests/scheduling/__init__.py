"""`gpuswap place`, `plan` and `report`, which need no GPU and no daemon."""

import json
import os
import subprocess

from harness.machine import GPUSWAP, TESTS

ROOT = TESTS.parent


def gpuswap(*arguments, status=0, **options):
    env = os.environ | {"TZ": "UTC"}
    done = subprocess.run([GPUSWAP, *map(str, arguments)], capture_output=True, text=True, env=env, **options)
    assert done.returncode == status, f"{arguments} exited with {done.returncode}: {done.stderr}"
    return done


def answer(*arguments):
    return json.loads(gpuswap(*arguments, "--json").stdout)


def write_csv(path, rows, separator=","):
    lines = [rows[0].keys(), *(row.values() for row in rows)]
    path.write_text("".join(separator.join(map(str, line)) + "\n" for line in lines))
    return path


def write_scenario(path, scenario):
    def keys(table):
        return "".join(f"{key} = {json.dumps(value)}\n" for key, value in table.items() if key != "jobs")

    path.write_text(keys(scenario) + "".join(f"[[jobs]]\n{keys(job)}" for job in scenario["jobs"]))
    return path
