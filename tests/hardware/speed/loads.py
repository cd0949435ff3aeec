"""What the benchmarks' PyTorch processes hold and do. Each method returns once the GPU has finished."""

import torch
from torch import nn

DEVICE = "cuda"
MARK_STRIDE = 8192  # In elements, so one in every 64 KiB.


def finish():
    torch.cuda.synchronize()


class Tensors:
    """About `size` bytes of random data, in which each tensor has marks of its own that count its changes."""

    def __init__(self, size, tensor_size):
        self.noise = torch.randint(1 << 62, (tensor_size // 8,)).to(DEVICE)
        count = max(1, size // tensor_size - 1)
        self.tensors = [self.noise.clone() for _ in range(count)]
        self.marks = [index << 32 for index in range(count)]
        self.scans = [0] * count
        for tensor, mark in zip(self.tensors, self.marks, strict=True):
            tensor[::MARK_STRIDE].add_(mark)
        finish()

    def touch(self):
        """Needs the memory on the card, and changes none of it."""
        self.tensors[0][:1].add_(0)
        finish()

    def change(self):
        """Changes every granule, with next to no work."""
        for index, tensor in enumerate(self.tensors):
            tensor[::MARK_STRIDE].add_(1)
            self.marks[index] += 1
        finish()

    def scan(self, start, stop):
        """Reads and writes every byte between those fractions of the tensors."""
        for index in range(round(len(self.tensors) * start), round(len(self.tensors) * stop)):
            self.tensors[index].add_(1)
            self.scans[index] += 1
        finish()

    def is_intact(self, device):
        """Compares every byte on that device, and may leave the tensors changed."""
        noise = self.noise.to(device)
        for original, mark, scans in zip(self.tensors, self.marks, self.scans, strict=True):
            tensor = original.to(device)
            tensor[::MARK_STRIDE].sub_(mark)
            if scans:
                tensor.sub_(scans)
            if not torch.equal(tensor, noise):
                return False
        return True

    def free(self):
        self.tensors = self.noise = None
        torch.cuda.empty_cache()


class Scaling(nn.Module):
    """A layer with no matrix product, which the emulator cannot compute. It uses few of its weights."""

    def __init__(self, size):
        super().__init__()
        self.register_buffer("unused", torch.ones(size // 4))
        self.weight = nn.Parameter(torch.ones(64))

    def forward(self, batch):
        return batch * self.weight


class Training:
    """A model that takes about `size` bytes with its gradients and the optimizer's state.

    It is a transformer under bfloat16 autocast. In a rehearsal it is a few `Scaling` layers.
    """

    BYTES_PER_WEIGHT = 18  # The weight, its gradient and two moments in float32, and a copy in bfloat16.

    def __init__(self, size, rehearsal):
        torch.manual_seed(0)
        if rehearsal:
            self.model = nn.Sequential(*(Scaling(size // 4) for _ in range(4))).to(DEVICE)
            self.batch = torch.randn(64).to(DEVICE)
        else:
            width = 4096 if size > 32 << 30 else 2048
            depth = max(1, size // (12 * width * width * self.BYTES_PER_WEIGHT))
            shape = {"d_model": width, "nhead": width // 128, "dim_feedforward": 4 * width, "dropout": 0}
            layers = [
                nn.TransformerEncoderLayer(**shape, batch_first=True, device=DEVICE) for _ in range(depth)
            ]
            self.model = nn.Sequential(*layers)
            self.batch = torch.randn(2, 1024, width, device=DEVICE)
        self.autocast = not rehearsal
        self.optimizer = torch.optim.AdamW(self.model.parameters(), lr=1e-5, fused=not rehearsal)

    def train(self, steps=1):
        for _ in range(steps):
            with torch.autocast(DEVICE, torch.bfloat16, enabled=self.autocast):
                loss = nn.functional.mse_loss(self.model(self.batch), self.batch.flip(-1))
            loss.backward()
            self.optimizer.step()
            self.optimizer.zero_grad()
        finish()

    def touch(self):
        self.batch.add_(0)
        finish()
