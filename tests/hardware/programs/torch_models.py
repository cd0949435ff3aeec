"""PyTorch as people train with it, on cuBLAS, cuDNN, Inductor, NCCL and CUPTI."""

import torch
from torch import nn

from hardware.programs.torch_core import DEVICE, be_repeatable, digest_of, random


def perceptron():
    """A model, and a batch for it."""
    be_repeatable()
    model = nn.Sequential(nn.Linear(768, 3072), nn.SiLU(), nn.LayerNorm(3072), nn.Linear(3072, 768))
    return model.to(DEVICE), random(256, 768)


def training(model, compute_loss, steps=4):
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
    for _ in range(steps):
        loss = compute_loss()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        yield digest_of(loss, next(model.parameters()))


def reconstruction(model, batch, steps=4):
    return training(model, lambda: nn.functional.mse_loss(model(batch), batch), steps)


def resnet():
    import torchvision

    be_repeatable()
    model = torchvision.models.resnet50(num_classes=16).to(DEVICE)
    images, targets = random(8, 3, 160, 160), random(8, 16)
    yield from training(model, lambda: nn.functional.mse_loss(model(images), targets))


def language_model():
    """Trains a small Llama with random weights in bfloat16, and generates text with it."""
    import transformers

    be_repeatable()
    config = transformers.LlamaConfig(
        vocab_size=8192, hidden_size=384, intermediate_size=1024, num_hidden_layers=3, num_attention_heads=6
    )
    model = transformers.LlamaForCausalLM(config).to(DEVICE, torch.bfloat16)
    tokens = torch.randint(config.vocab_size, (2, 192)).to(DEVICE)
    yield from training(model, lambda: model(input_ids=tokens, labels=tokens).loss, steps=3)
    model.eval()
    text = tokens[:, :8]
    for _ in range(2):
        mask = torch.ones_like(text)
        text = model.generate(text, attention_mask=mask, max_new_tokens=8, do_sample=False, pad_token_id=0)
        yield text.tolist()


def compiled():
    """In this mode Inductor warms up, then records CUDA graphs, and then replays them."""
    model, batch = perceptron()
    # Otherwise the two runs may time their way to different orders of summation.
    options = {"triton.cudagraphs": True, "deterministic": True}
    known = torch._inductor.list_options()
    model = torch.compile(model, options={name: value for name, value in options.items() if name in known})
    yield from reconstruction(model, batch, steps=6)
    counters = torch._dynamo.utils.counters
    assert counters["stats"]["unique_graphs"], "nothing was compiled"
    assert not (batch.is_cuda and counters["inductor"]["cudagraph_skips"]), "it ran without CUDA graphs"


def captured_model():
    """The graph holds cuBLAS's workspace and the state of a random generator."""
    model, batch = perceptron()
    model.requires_grad_(False)
    yield digest_of(model(batch))
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        batch.copy_(nn.functional.dropout(model(batch), 0.25))
    for _ in range(3):
        graph.replay()
        yield digest_of(batch)


def data_parallel():
    model, batch = perceptron()
    backend = torch.distributed.get_default_backend_for_device(DEVICE)
    torch.distributed.init_process_group(backend, store=torch.distributed.HashStore(), rank=0, world_size=1)
    yield from reconstruction(nn.parallel.DistributedDataParallel(model), batch)
    torch.distributed.destroy_process_group()


def profiled():
    model, batch = perceptron()
    with torch.profiler.profile(profile_memory=True, record_shapes=True):
        yield from reconstruction(model, batch)


def green_context():
    model, batch = perceptron()
    torch.cuda.synchronize()
    context = torch.cuda.green_contexts.GreenContext.create(num_sms=16, device_id=0)
    context.set_context()
    for _ in range(3):
        batch = model(batch).detach()
        yield digest_of(batch)
    context.pop_context()


def math_libraries():
    """Each library is used twice, so that its plans and workspaces are parked in between."""
    torch.manual_seed(0)
    matrix = random(512, 512)
    whole = (4 * matrix).round()  # Sums of these are exact in any order, and cuSPARSE promises none.
    recurrent = nn.LSTM(512, 128).to(DEVICE)
    operations = {
        "cuFFT": lambda: torch.view_as_real(torch.fft.fft2(matrix)),
        "cuSOLVER's SVD": lambda: torch.linalg.svdvals(matrix[:128, :128]),
        "cuSOLVER's LU": lambda: torch.linalg.solve(matrix, whole),
        "cuSPARSE": lambda: whole.relu().to_sparse_csr() @ whole,
        "cuDNN's RNN": lambda: recurrent(matrix.reshape(32, 16, 512))[0],
        "a strided copy": lambda: matrix[5:, ::3].contiguous(),
    }
    for _ in range(2):
        for name, operation in operations.items():
            yield [name, digest_of(operation())]


def float8_product():
    be_repeatable()
    matrix, scale = random(512, 512), torch.ones((), device=DEVICE)
    for _ in range(3):
        narrow = matrix.to(torch.float8_e4m3fn)
        product = torch._scaled_mm(narrow, narrow.t(), scale, scale, out_dtype=torch.bfloat16)
        matrix = product.float() / 32
        yield digest_of(product)
