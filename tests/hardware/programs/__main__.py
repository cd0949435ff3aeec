"""`python -m hardware.programs MODULE.FUNCTION` runs that program step by step, for hardware.parking."""

import importlib
import json
import os
import sys


def serve(steps):
    # Libraries print what they like, so the answers get a descriptor of their own.
    with os.fdopen(os.dup(sys.stdout.fileno()), "w") as answers:
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
        for _ in sys.stdin:
            print(json.dumps({"value": next(steps, None)}), file=answers, flush=True)


if __name__ == "__main__":
    module, function = sys.argv[1].split(".")
    serve(getattr(importlib.import_module(f"hardware.programs.{module}"), function)())
