"""JAX, CuPy, numba and the bare driver API. Each imports its own package, since a machine may have only some."""

import hashlib

from hardware.programs import digest
from harness import MiB, gpu


def jax_training():
    """XLA takes one pool at the start, and runs a step as a CUDA graph."""
    import jax
    import numpy as np

    assert jax.default_backend() == "gpu", "JAX has no CUDA plugin, or finds no GPU"
    keys = jax.random.split(jax.random.key(0), 3)
    batch, *weights = (jax.random.normal(key, (1024, 1024)) / 32 for key in keys)

    def loss(weights):
        return ((jax.nn.gelu(batch @ weights[0]) @ weights[1] - batch) ** 2).sum()

    def descend(weights, _):
        value, slopes = jax.value_and_grad(loss)(weights)
        return [weight - 0.01 * slope for weight, slope in zip(weights, slopes, strict=True)], value

    epoch = jax.jit(lambda weights: jax.lax.scan(descend, weights, length=4))
    for _ in range(4):
        weights, losses = epoch(weights)
        yield [digest(np.asarray(array)) for array in (losses, *weights)]


def cupy_libraries():
    import cupy

    matrix = cupy.random.default_rng(0).standard_normal((1024, 1024))
    halve = cupy.ElementwiseKernel("T x", "T y", "y = x / 2", "halve")
    for operation in (cupy.fft.rfft2, cupy.sort, halve, lambda m: m @ m, lambda m: m[1::2, ::5].copy()):
        where = cupy.cuda.runtime.pointerGetAttributes(matrix.data.ptr)  # Asked while it is parked.
        yield [where.type, where.device, digest(operation(matrix).get())]


def numba_kernel():
    import numpy as np
    from numba import cuda

    from clients.numba_client import _avoid_v2_of_ctx_get_device

    @cuda.jit
    def scramble(words, stride):
        index = cuda.grid(1) * stride
        words[index] = words[index] * 31 + 7

    _avoid_v2_of_ctx_get_device()
    words = cuda.to_device(np.arange(MiB, dtype=np.int64))
    for stride in (1, 16, 256):
        scramble[32, 128](words, stride)
        yield digest(words.copy_to_host())


def driver_api():
    """It needs no package, so it runs on any machine."""
    gpu.start()
    data = gpu.Buffer(8 * MiB)
    for _ in range(3):
        data.bump()
        yield hashlib.sha256(gpu.read(data.address, data.size)).hexdigest()[:16]
