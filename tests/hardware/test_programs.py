"""Real programs give the same results, bit for bit, when they are parked after every step."""

import contextlib

import pytest

from hardware import tools
from hardware.parking import compare_with_parked_run
from harness import GiB, MiB
from harness.machine import Machine

EXPANDABLE = {"PYTORCH_ALLOC_CONF": "expandable_segments:True"}
MALLOC_ASYNC = {"PYTORCH_ALLOC_CONF": "backend:cudaMallocAsync"}
COMMON_VARIABLES = {
    # These make results repeat.
    "CUBLAS_WORKSPACE_CONFIG": ":4096:8",
    "XLA_FLAGS": "--xla_gpu_deterministic_ops=true --xla_gpu_autotune_level=0",
    # The bundle runs several of these tests at once, with no network.
    "XLA_PYTHON_CLIENT_MEM_FRACTION": "0.025",
    "OMP_NUM_THREADS": "1",
    "TORCHINDUCTOR_COMPILE_THREADS": "1",
    "HF_HUB_OFFLINE": "1",
}
heavy, gpu_only = pytest.mark.heavy, pytest.mark.gpu_only


def program(function, packages, mark=(), *, variant="", env=None, capability=0):
    name = function.split(".")[1] + (f"-{variant}" if variant else "")
    return pytest.param(function, packages.split(), env or {}, capability, id=name, marks=mark)


# The most telling come first, and they also take longest.
PROGRAMS = [
    program("others.driver_api", ""),
    program("torch_models.language_model", "torch transformers", gpu_only),
    program("torch_models.compiled", "torch triton", gpu_only),
    program("others.jax_training", "jax", gpu_only),
    program("others.cupy_libraries", "cupy", gpu_only),
    program("torch_models.resnet", "torch torchvision", gpu_only),
    program("torch_models.captured_model", "torch", gpu_only),
    program("torch_models.data_parallel", "torch", gpu_only),
    program("torch_models.math_libraries", "torch", gpu_only),
    program("torch_models.resnet", "torch torchvision", gpu_only, variant="expandable", env=EXPANDABLE),
    program("torch_models.resnet", "torch torchvision", gpu_only, variant="async", env=MALLOC_ASYNC),
    program("triton_tiles.tensor_maps", "torch triton.tools.tensor_descriptor", gpu_only, capability=90),
    program("torch_models.float8_product", "torch", gpu_only, capability=89),
    program("torch_models.profiled", "torch", gpu_only),
    program("torch_models.green_context", "torch torch.cuda.green_contexts", gpu_only),
    program("torch_core.shared_tensor", "torch", heavy),
    program("torch_core.data_loader", "torch", heavy),
    program("others.numba_kernel", "numba.cuda", heavy),
    program("torch_core.captured_graph", "torch", heavy),
    program("torch_core.autograd", "torch", heavy),
    program("torch_core.autograd", "torch", heavy, variant="expandable", env=EXPANDABLE),
    program("torch_core.autograd", "torch", heavy, variant="async", env=MALLOC_ASYNC),
]


def features(source, names, mark=()):
    return [pytest.param(source, name, id=name, marks=mark) for name in names.split()]


FEATURES = [
    *features("basic.cu", "symbols managed_memory stream_ordered_memory graph_memory graph_copies"),
    *features("basic.cu", "pitched_memory pointer_attributes device_reset"),
    *features("advanced.cu", "dynamic_parallelism cooperative_launch device_heap large_stack", gpu_only),
    *features("advanced.cu", "texture_object arrays volumes persisting_cache", gpu_only),
    *features("advanced.cu", "graph_loop graph_launched_by_a_kernel", gpu_only),
    *features("thrust.cu", "sort_and_scan", gpu_only),
]
SOURCE_FLAGS = {"basic.cu": [], "advanced.cu": ["-rdc=true", "-lcudadevrt"], "thrust.cu": []}
FOR_THE_EMULATOR = ["-arch=compute_75", "-cudart=shared", "-no-compress"]


@pytest.fixture
def node(request, tmp_path):
    """It has no ballast, so several of these tests can share a real card."""
    real = request.config.getoption("--gpu")
    with contextlib.closing(Machine(tmp_path, real, 8 * GiB if real else 256 * MiB)) as machine:
        yield machine.start_daemon()


@contextlib.contextmanager
def skipping_what_is_missing():
    try:
        yield
    except tools.Missing as missing:
        pytest.skip(str(missing))


@pytest.fixture
def build(tmp_path_factory):
    def build_or_skip(source, flags):
        cache = tmp_path_factory.getbasetemp().parent  # All workers of a run share it.
        with skipping_what_is_missing():
            return tools.build_features(source, [*flags, *SOURCE_FLAGS[source]], cache)

    return build_or_skip


@pytest.fixture
def compare(node, record_property):
    def compare_and_record(command, env=None):
        traffic = compare_with_parked_run(node, command, env)
        record_property("steps", traffic.steps)
        record_property("MiB out and in", f"{traffic.swapped_out // MiB} and {traffic.swapped_in // MiB}")

    return compare_and_record


@pytest.mark.parametrize(("function", "packages", "variables", "capability"), PROGRAMS)
def test_a_python_program(request, node, compare, function, packages, variables, capability):
    with skipping_what_is_missing():
        python, env = tools.find_python(node, packages, request.config.getoption("--heavy"))
    if capability and tools.compute_capability(node) < capability:
        pytest.skip(f"it needs compute capability {capability / 10}")
    compare([python, "-m", "hardware.programs", function], env | COMMON_VARIABLES | variables)


@pytest.mark.parametrize(("source", "feature"), FEATURES)
def test_a_feature_of_the_runtime_api(node, build, compare, source, feature):
    flags = FOR_THE_EMULATOR if tools.is_emulated(node) else [f"-arch=sm_{tools.compute_capability(node)}"]
    compare([build(source, flags), feature])


@heavy
@pytest.mark.emulator_only
@pytest.mark.parametrize("source", SOURCE_FLAGS)
def test_the_features_compile_for_a_real_gpu_and_each_has_a_test(node, build, source):
    usage = node.execute([build(source, ["-arch=sm_90"])]).stderr
    tested = {case.values[1] for case in FEATURES if case.values[0] == source}
    assert set(usage.removeprefix("name one of:").split()) == tested
