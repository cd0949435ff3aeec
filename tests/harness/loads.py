"""Workloads of a chosen shape, for `gpuswap profile` and `fit`: python -m harness.loads JSON

Their kernels do real work on a GPU. With the emulator's switch `contention` they take modelled time instead.
"""

import ctypes
import itertools
import json
import subprocess
import sys
import time

from harness import gpu

THREADS = 256
SPAN = 1 << 28  # bytes that a kernel streams over, which no cache holds
USUAL = {
    "kernel": "light",
    "width": 0.5,  # of the blocks that the card could hold
    "bytes": 0,  # that each thread reads in a round
    "rounds": 2000,  # of a launch
    "launches": 4,  # in a request
    "pause": 0.008,  # seconds after each request
    "requests": None,
    "memory": 2 << 20,
    "managed": False,
    "cooperative": False,
    "shared": 0,
    "log": None,
    "copies": 1,  # processes, each of which does all this
}


def kernel_text(name, sums, registers):
    """All of the sums are live through the loop, and so take a register each."""
    return f"""
.visible .entry load_{name}(.param .u64 base, .param .u64 rounds, .param .u64 bytes) .maxnreg {registers} {{
  .reg .pred %p;
  .reg .u32 %block, %thread, %blocks;
  .reg .u64 %base, %rounds, %bytes, %left, %at, %stride, %address;
  .reg .f32 %x, %s<{sums}>;
  ld.param.u64 %base, [base];
  ld.param.u64 %rounds, [rounds];
  ld.param.u64 %bytes, [bytes];
  mov.u32 %block, %ctaid.x;
  mov.u32 %thread, %tid.x;
  mov.u32 %blocks, %nctaid.x;
  mad.lo.u32 %thread, %block, {THREADS}, %thread;
  mul.wide.u32 %at, %thread, 4;
  mul.wide.u32 %stride, %blocks, {4 * THREADS};
  ld.global.f32 %x, [%base];
  {"".join(f"add.f32 %s{at}, %x, {at}.0;" for at in range(sums))}
round:
  mov.u64 %left, %bytes;
more:
  setp.eq.u64 %p, %left, 0;
  @%p bra compute;
  and.b64 %address, %at, {SPAN - 1};
  add.u64 %address, %address, %base;
  ld.global.cg.f32 %x, [%address];
  add.f32 %s0, %s0, %x;
  add.u64 %at, %at, %stride;
  sub.u64 %left, %left, 4;
  bra more;
compute:
  {"".join(f"fma.rn.f32 %s{at}, %s{at}, %x, %s{(at + 1) % sums};" for at in range(sums))}
  sub.u64 %rounds, %rounds, 1;
  setp.ne.u64 %p, %rounds, 0;
  @%p bra round;
  {"".join(f"add.f32 %s0, %s0, %s{at};" for at in range(1, sums))}
  setp.eq.f32 %p, %s0, 0f3FC90FDB;
  @%p st.global.f32 [%base], %s0;
  ret;
}}"""


PTX = (
    ".version 7.0\n.target sm_75\n.address_size 64"
    + kernel_text("light", 4, 32)
    + kernel_text("heavy", 64, 80)
)


def command(**shape):
    return [sys.executable, "-m", "harness.loads", json.dumps(shape)]


def blocks_for(function, width):
    if gpu.AMD:
        return round(24 * width)
    fitting = gpu.get("cuOccupancyMaxActiveBlocksPerMultiprocessor", function, THREADS, 0)
    return max(1, round(width * fitting * gpu.get("cuDeviceGetAttribute", 16, 0)))


def main(shape):
    for _ in range(shape["copies"] - 1):
        subprocess.Popen(command(**shape | {"copies": 1}))
    gpu.start()
    module = gpu.get("cuModuleLoadData", ctypes.c_char_p(PTX.encode()))
    function = gpu.get("cuModuleGetFunction", module, ctypes.c_char_p(f"load_{shape['kernel']}".encode()))
    base = (
        gpu.get("cuMemAllocManaged", shape["memory"], 1)
        if shape["managed"]
        else gpu.allocate(shape["memory"])
    )
    values = [ctypes.c_uint64(value) for value in (base, shape["rounds"], shape["bytes"])]
    pointers = (ctypes.c_void_p * 3)(*map(ctypes.addressof, values))
    launch = (
        function,
        blocks_for(function, shape["width"]),
        1,
        1,
        THREADS,
        1,
        1,
        shape["shared"],
        0,
        pointers,
    )
    with open(shape["log"] or "/dev/null", "w", buffering=1) as log:
        for _ in itertools.islice(itertools.count(), shape["requests"]):
            began = time.monotonic()
            for _ in range(shape["launches"]):
                gpu.call(
                    *(
                        ("cuLaunchCooperativeKernel", *launch)
                        if shape["cooperative"]
                        else ("cuLaunchKernel", *launch, None)
                    )
                )
            gpu.synchronize()
            print(time.monotonic() - began, file=log)
            time.sleep(shape["pause"])


if __name__ == "__main__":
    main(USUAL | json.loads(sys.argv[1]))
