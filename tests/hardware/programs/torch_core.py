"""PyTorch with its own kernels only. These need neither cuBLAS nor cuDNN, so the emulator runs them too."""

import torch

from hardware.programs import digest

DEVICE = "cuda"
WIDTH = 4096


def be_repeatable():
    torch.manual_seed(0)
    torch.use_deterministic_algorithms(True)


def random(*shape):
    return torch.randn(*shape).to(DEVICE)


def digest_of(*tensors):
    return [digest(tensor.detach().cpu().reshape(-1).view(torch.uint8).numpy()) for tensor in tensors]


def autograd():
    be_repeatable()
    inputs, targets = random(WIDTH), random(WIDTH)
    weights = random(WIDTH).requires_grad_()
    for _ in range(2):
        error = inputs * weights - targets
        loss = (error * error).mean()
        yield digest_of(loss)  # What the backward pass needs is parked too.
        loss.backward()
        with torch.no_grad():
            weights.sub_(weights.grad, alpha=100)
        weights.grad = None
        yield digest_of(weights)


def captured_graph():
    be_repeatable()
    state, bias = random(WIDTH), random(WIDTH)
    yield digest_of(state * 0.5 + bias)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        state.copy_(state * 0.5 + bias)
    for _ in range(3):
        graph.replay()
        yield digest_of(state)


def data_loader():
    """The second epoch forks its workers from a process that is parked."""
    be_repeatable()
    total = random(WIDTH)
    loader = torch.utils.data.DataLoader(torch.randn(2, WIDTH), None, num_workers=2, pin_memory=True)
    for _ in range(2):
        for batch in loader:
            total += batch.to(DEVICE, non_blocking=True)
            yield digest_of(total)


def increment_each(connection):
    while (tensor := connection.recv()) is not None:
        tensor.add_(1)
        connection.send(digest_of(tensor))
        del tensor


def shared_tensor():
    """A tensor that another process has open stays on the card, while a larger one beside it comes and goes."""
    be_repeatable()
    shared, private = random(WIDTH), random(1024, WIDTH)
    context = torch.multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    child = context.Process(target=increment_each, args=(theirs,), daemon=True)
    child.start()
    theirs.close()
    for row in range(3):
        ours.send(shared)
        seen_there = ours.recv()
        private[row] += shared
        yield [seen_there, digest_of(private)]
    ours.send(None)
    child.join()
