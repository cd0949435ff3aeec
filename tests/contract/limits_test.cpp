// What a driver does after a fault, on a full card, and with very many handles.
#include <filesystem>

#include "tests/contract/gpu.hpp"
#include "tests/contract/monitor.hpp"
#include "tests/contract/question.hpp"

namespace contract {
namespace {

TEST(Question, MemoryCanBeGivenBackAfterAFault) {
  ask([] {
    CUcontext context = use_gpu();
    const Monitor monitor;
    const auto fence = new_event();
    const auto hole = reserve(granule());
    const ChunkedRange memory(16);
    store(hole, 7);
    if (API(cuCtxSynchronize)() == CUDA_SUCCESS) throw CannotAsk{"a store to a hole did not fault"};

    const auto used_mib = [&] { return static_cast<long long>(monitor.memory().used / mib); };
    const long long before = used_mib();
    const auto unmap = [&] {
      const CUresult result = API(cuMemUnmap)(memory.address(), memory.size());
      return name_of(result) + ", with " + std::to_string(before - used_mib()) + " MiB back so far";
    };
    Findings findings;
    findings.add("mapped", std::to_string(memory.size() / mib) + " MiB");
    if (is_exported("cuCtxRecordEvent")) findings.add("a fence", API(cuCtxRecordEvent)(context, fence));
    findings.add("unmapping", unmap());
    findings.add("a reset", API(cuDevicePrimaryCtxReset)(0));
    findings.add("unmapping after it", unmap());
    return findings.text();
  });
}

// Loading this into a context takes 16 MiB, and the driver does so at the first call that needs it.
constexpr const char* large_library = R"(
.version 7.0
.target sm_75
.address_size 64
.visible .global .align 4 .b8 table[16777216];
.visible .entry mark() {
  .reg .b32 %one;
  mov.u32 %one, 1;
  st.global.u32 [table], %one;
  ret;
}
)";

// With plain allocations, which the process keeps until it ends.
void fill_the_card() {
  for (std::size_t size = free_bytes() / mib * mib; size >= mib;) {
    CUdeviceptr address = 0;
    if (API(cuMemAlloc)(&address, size) != CUDA_SUCCESS) size /= 2;
  }
}

// The shim makes no room for these calls, so it would need a hook for any that runs out of memory.
TEST(Question, CallsThatAllocateNothingWorkOnAFullCard) {
  ask([] {
    use_gpu();
    if (driver_version() < 12000) throw CannotAsk{"there are no libraries before CUDA 12"};
    CUlibrary library = nullptr;
    CUkernel mark = nullptr;
    CUgraph graph = nullptr;
    MUST(cuLibraryLoadData, &library, large_library, nullptr, nullptr, 0, nullptr, nullptr, 0);
    MUST(cuLibraryGetKernel, &mark, library, "mark");
    MUST(cuGraphCreate, &graph, 0);
    // Page tables for host memory are on the card, and grow with its size.
    std::vector<char> pageable(256 * mib);
    fill_the_card();

    constexpr auto registers = CU_FUNC_ATTRIBUTE_NUM_REGS;
    constexpr auto shared = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
    auto* function = reinterpret_cast<CUfunction>(mark);
    const CUDA_KERNEL_NODE_PARAMS launch_mark = {.gridDimX = 1,
                                                 .gridDimY = 1,
                                                 .gridDimZ = 1,
                                                 .blockDimX = 1,
                                                 .blockDimY = 1,
                                                 .blockDimZ = 1,
                                                 .kern = mark};
    CUgraphNode node = nullptr;
    void* pinned = nullptr;
    int value = 0;
    Findings findings;
    findings.add("cuKernelGetAttribute", API(cuKernelGetAttribute)(&value, registers, mark, 0));
    findings.add("cuKernelSetAttribute", API(cuKernelSetAttribute)(shared, 1024, mark, 0));
    findings.add("cuFuncGetAttribute", API(cuFuncGetAttribute)(&value, registers, function));
    findings.add("cuFuncSetAttribute", API(cuFuncSetAttribute)(function, shared, 1024));
    findings.add("occupancy", API(cuOccupancyMaxActiveBlocksPerMultiprocessor)(&value, function, 32, 0));
    findings.add("cuGraphAddKernelNode", API(cuGraphAddKernelNode)(&node, graph, nullptr, 0, &launch_mark));
    findings.add("cuMemHostRegister", API(cuMemHostRegister)(pageable.data(), pageable.size(), 0));
    API(cuMemHostUnregister)(pageable.data());
    findings.add("cuMemHostAlloc", API(cuMemHostAlloc)(&pinned, pageable.size(), 0));
    return findings.text();
  });
}

std::ptrdiff_t open_descriptors() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
}

// A card holds more chunks than the 1,024 descriptors that a process may usually have.
TEST(Question, AnExportableHandleNeedsNoDescriptor) {
  ask([] {
    constexpr int count = 128;
    use_gpu();
    std::vector<Owned<CUmemGenericAllocationHandle>> handles;
    handles.reserve(count);
    const auto before = open_descriptors();
    while (handles.size() < count) handles.push_back(create(granule(), chunk_properties()));
    const auto taken = open_descriptors() - before;
    return std::string(taken < count / 2 ? "yes: " : "no: ") + std::to_string(count) + " handles took " +
           std::to_string(taken);
  });
}

}  // namespace
}  // namespace contract
