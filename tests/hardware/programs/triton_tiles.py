"""A Triton kernel that reaches its memory through tensor maps (TMA), which hold device addresses."""

import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

from hardware.programs.torch_core import be_repeatable, digest_of, random

TILE = 32
TILES = 256


@triton.jit
def accumulate(totals, addends, tile: tl.constexpr):
    row = tl.program_id(0) * tile
    totals.store([row, 0], totals.load([row, 0]) + addends.load([row, 0]))


def tensor_maps():
    be_repeatable()
    totals, addends = random(TILES * TILE, TILE), random(TILES * TILE, TILE)
    maps = [TensorDescriptor.from_tensor(tensor, [TILE, TILE]) for tensor in (totals, addends)]
    yield digest_of(totals)  # So the first map is encoded while its memory is parked.
    for _ in range(3):
        accumulate[(TILES,)](*maps, TILE)
        yield digest_of(totals)
