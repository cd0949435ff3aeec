#include "tests/contract/gpu.hpp"

#include <algorithm>
#include <map>

namespace contract {

const char* const kernels_ptx = R"(
.version 7.0
.target sm_75
.address_size 64

.visible .global .align 4 .u32 answer = 42;

.visible .entry store(.param .u64 to, .param .u32 value) {
  .reg .b64 %to;
  .reg .b32 %value;
  ld.param.u64 %to, [to];
  ld.param.u32 %value, [value];
  st.global.u32 [%to], %value;
  ret;
}

.visible .entry move(.param .align 8 .b8 job[24]) {
  .reg .b64 %from, %to;
  .reg .b32 %bias, %value;
  ld.param.u32 %bias, [job];
  ld.param.u64 %from, [job+8];
  ld.param.u64 %to, [job+16];
  ld.global.u32 %value, [%from];
  add.u32 %value, %value, %bias;
  st.global.u32 [%to], %value;
  ret;
}

.visible .entry hold(.param .u64 flags, .param .u64 to, .param .u32 value) {
  .reg .b64 %flags, %to;
  .reg .b32 %value, %word;
  .reg .pred %p;
  ld.param.u64 %flags, [flags];
  ld.param.u64 %to, [to];
  ld.param.u32 %value, [value];
  mov.u32 %word, 1;
  st.volatile.global.u32 [%flags+4], %word;
  membar.sys;
SPIN:
  ld.volatile.global.u32 %word, [%flags];
  setp.eq.u32 %p, %word, 0;
  @%p bra SPIN;
  setp.ne.u64 %p, %to, 0;
  @%p st.volatile.global.u32 [%to], %value;
  membar.sys;
  st.volatile.global.u32 [%flags+8], %word;
  ret;
}
)";

CUcontext use_gpu(CUdevice device) {
  CUcontext context = nullptr;
  MUST(cuInit, 0);
  MUST(cuDevicePrimaryCtxRetain, &context, device);
  MUST(cuCtxSetCurrent, context);
  return context;
}

int attribute(CUdevice_attribute which) {
  int value = 0;
  return API(cuDeviceGetAttribute)(&value, which, 0) == CUDA_SUCCESS ? value : 0;  // Old drivers lack some.
}

int driver_version() {
  int version = 0;
  MUST(cuDriverGetVersion, &version);
  return version;
}

std::size_t free_bytes() {
  std::size_t free = 0;
  std::size_t total = 0;
  MUST(cuMemGetInfo, &free, &total);
  return free;
}

std::size_t granule(CUmemLocation location) {
  const CUmemAllocationProp wanted = properties(location);
  std::size_t size = 0;
  MUST(cuMemGetAllocationGranularity, &size, &wanted, CU_MEM_ALLOC_GRANULARITY_MINIMUM);
  return size;
}

Owned<CUstream> new_stream(unsigned flags) {
  CUstream stream = nullptr;
  MUST(cuStreamCreate, &stream, flags);
  return {stream, API(cuStreamDestroy)};
}

Owned<CUevent> new_event(unsigned flags) {
  CUevent event = nullptr;
  MUST(cuEventCreate, &event, flags);
  return {event, API(cuEventDestroy)};
}

Owned<CUdeviceptr> allocate(std::size_t size) {
  CUdeviceptr address = 0;
  MUST(cuMemAlloc, &address, size);
  return {address, API(cuMemFree)};
}

Owned<std::uint32_t*> pinned_words(std::size_t count) {
  void* host = nullptr;
  MUST(cuMemHostAlloc, &host, count * sizeof(std::uint32_t), CU_MEMHOSTALLOC_DEVICEMAP);
  std::fill_n(static_cast<std::uint32_t*>(host), count, 0);
  return {static_cast<std::uint32_t*>(host), API(cuMemFreeHost)};
}

CUdeviceptr device_pointer(void* host) {
  CUdeviceptr address = 0;
  MUST(cuMemHostGetDevicePointer, &address, host, 0);
  return address;
}

Owned<CUdeviceptr> reserve(std::size_t size) {
  CUdeviceptr address = 0;
  MUST(cuMemAddressReserve, &address, size, 0, 0, 0);
  return {address, [size](CUdeviceptr start) { API(cuMemAddressFree)(start, size); }};
}

CUmemAllocationProp properties(CUmemLocation location, CUmemAllocationHandleType shareable) {
  return {.type = CU_MEM_ALLOCATION_TYPE_PINNED, .requestedHandleTypes = shareable, .location = location};
}

Owned<CUmemGenericAllocationHandle> create(std::size_t size, const CUmemAllocationProp& wanted) {
  CUmemGenericAllocationHandle handle = 0;
  MUST(cuMemCreate, &handle, size, &wanted, 0);
  return {handle, API(cuMemRelease)};
}

CUresult grant(CUdeviceptr address, std::size_t size, CUmemLocation to, CUmemAccess_flags access) {
  const CUmemAccessDesc description = {to, access};
  return API(cuMemSetAccess)(address, size, &description, 1);
}

Owned<CUdeviceptr> map(CUdeviceptr address, std::size_t size, CUmemGenericAllocationHandle handle) {
  MUST(cuMemMap, address, size, 0, handle, 0);
  Owned<CUdeviceptr> mapping(address, [size](CUdeviceptr start) { API(cuMemUnmap)(start, size); });
  must_succeed(grant(address, size), "cuMemSetAccess");
  return mapping;
}

CUmemAllocationProp chunk_properties() {
  CUmemAllocationProp wanted = properties();
  if (attribute(CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED) != 0) {
    wanted.requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
  }
  if (attribute(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED) != 0) {
    wanted.allocFlags.gpuDirectRDMACapable = 1;
  }
  return wanted;
}

ChunkedRange::ChunkedRange(std::size_t granules) : size_(granules * granule()), range_(reserve(size_)) {
  map_fresh_handles();
}

void ChunkedRange::map_fresh_handles() {
  unmap();
  const std::size_t step = granule();
  for (std::size_t offset = 0; offset < size_; offset += step) {
    mappings_.push_back(map(range_ + offset, step, create(step, chunk_properties())));
  }
}

bool claims_host_location(CUmemLocationType type) {
  if (type == CU_MEM_LOCATION_TYPE_HOST)
    return attribute(CU_DEVICE_ATTRIBUTE_HOST_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED) != 0;
  // HOST_NUMA came with CUDA 12.2, and its attribute only with 12.9.
  if (driver_version() < 12090) return driver_version() >= 12020;
  return attribute(CU_DEVICE_ATTRIBUTE_HOST_NUMA_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED) != 0;
}

std::optional<CUmemLocation> host_location() {
  for (const auto type : {CU_MEM_LOCATION_TYPE_HOST, CU_MEM_LOCATION_TYPE_HOST_NUMA}) {
    if (!claims_host_location(type)) continue;
    const CUmemAllocationProp wanted = properties({type, 0});
    CUmemGenericAllocationHandle handle = 0;
    if (API(cuMemCreate)(&handle, granule(), &wanted, 0) != CUDA_SUCCESS) continue;
    MUST(cuMemRelease, handle);
    return wanted.location;
  }
  return std::nullopt;
}

Owned<CUmemoryPool> new_pool(std::size_t max_size, CUmemAllocationHandleType shareable) {
  CUmemPoolProps wanted{};
  wanted.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
  wanted.location = first_gpu;
  wanted.handleTypes = shareable;
  wanted.maxSize = max_size;
  CUmemoryPool pool = nullptr;
  MUST(cuMemPoolCreate, &pool, &wanted);
  return {pool, API(cuMemPoolDestroy)};
}

CUdeviceptr allocate_from(CUmemoryPool pool, std::size_t size) {
  CUdeviceptr address = 0;
  MUST(cuMemAllocFromPoolAsync, &address, size, pool, nullptr);
  return address;
}

cuuint64_t pool_figure(CUmemoryPool pool, CUmemPool_attribute which) {
  cuuint64_t value = 0;
  MUST(cuMemPoolGetAttribute, pool, which, &value);
  return value;
}

CUresult end_capture(CUstream stream) {
  CUgraph graph = nullptr;
  const CUresult result = API(cuStreamEndCapture)(stream, &graph);
  if (result == CUDA_SUCCESS) MUST(cuGraphDestroy, graph);
  return result;
}

Owned<CUgraphExec> instantiate(CUstream stream) {
  CUgraph graph = nullptr;
  CUgraphExec exec = nullptr;
  MUST(cuStreamEndCapture, stream, &graph);
  MUST(cuGraphInstantiate, &exec, graph, 0);
  MUST(cuGraphDestroy, graph);
  return {exec, API(cuGraphExecDestroy)};
}

CUfunction kernel(const char* name, const std::string& ptx) {
  static std::map<std::pair<unsigned long long, std::string>, CUmodule> modules;
  unsigned long long context = 0;
  MUST(cuCtxGetId, nullptr, &context);
  CUmodule& module = modules[{context, ptx}];
  if (module == nullptr) MUST(cuModuleLoadData, &module, ptx.c_str());
  CUfunction function = nullptr;
  MUST(cuModuleGetFunction, &function, module, name);
  return function;
}

void store(CUdeviceptr to, std::uint32_t value, CUstream stream) {
  must_succeed(launch(kernel("store"), stream, to, value), "cuLaunchKernel");
}

std::uint32_t read_word(CUdeviceptr from) {
  std::uint32_t word = 0;
  MUST(cuCtxSynchronize);
  MUST(cuMemcpyDtoH, &word, from, sizeof word);
  return word;
}

Hold::Hold(CUstream stream, CUdeviceptr to, std::uint32_t value) : flags_(pinned_words(flag_count)) {
  static_cast<void>(
      kernel("store"));  // A real driver loads a kernel on first use, and waits for the GPU to do so.
  must_succeed(launch(kernel("hold"), stream, device_pointer(flags_), to, value), "cuLaunchKernel");
  watchdog_ = std::async(std::launch::async, [this, dismissed = dismiss_watchdog_.get_future()] {
    dismissed.wait_for(std::chrono::seconds(20));
    release();
  });
  EXPECT_TRUE(eventually([this] { return flag(started) != 0; })) << "the kernel did not start";
}

Hold::~Hold() {
  dismiss_watchdog_.set_value();
  watchdog_.wait();
  API(cuCtxSynchronize)();
}

void Hold::release() { flag(released) = 1; }
bool Hold::is_held() const { return flag(released) == 0; }
bool Hold::has_ended() const { return flag(ended) != 0; }
std::atomic_ref<std::uint32_t> Hold::flag(Flag which) const { return std::atomic_ref(flags_.get()[which]); }

void on_other_thread(const std::function<void()>& body, bool with_context) {
  CUcontext context = nullptr;
  if (with_context) MUST(cuCtxGetCurrent, &context);
  std::async(std::launch::async, [&] {
    if (with_context) MUST(cuCtxSetCurrent, context);
    body();
  }).get();
}

}  // namespace contract
