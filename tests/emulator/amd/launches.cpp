// The ways to launch that CUDA's driver has not. A code object is PTX here.
#include "tests/emulator/amd/runtime.hpp"

namespace emu::hip {
namespace {

struct Dimensions {
  unsigned x, y, z;
};

// What the compiler registers.
struct FatBinary {
  unsigned magic, version;
  const void* code;
};

struct Kernel {
  const FatBinary* binary;
  std::string name;
  std::map<CUcontext, CUfunction> loaded;
};

struct FunctionFacts {
  int binary_version, cache_mode;
  std::size_t constant_bytes, local_bytes;
  int most_dynamic_bytes, most_threads, registers, carve_out, ptx_version;
  std::size_t shared_bytes;
};

struct Kernels {
  std::mutex mutex;
  std::map<const void*, Kernel> by_stub;
};

Kernels& kernels() {
  static Kernels& all = *new Kernels;
  return all;
}

CUresult find_function(const void* stub, CUfunction& function) {
  const std::lock_guard lock(kernels().mutex);
  const auto kernel = kernels().by_stub.find(stub);
  if (kernel == kernels().by_stub.end()) return CUDA_ERROR_INVALID_HANDLE;
  CUfunction& known = kernel->second.loaded[this_thread.stack[0]];
  CUmodule module = nullptr;
  CUresult result = known != nullptr ? CUDA_SUCCESS : cuModuleLoadData(&module, kernel->second.binary->code);
  if (module != nullptr) result = cuModuleGetFunction(&known, module, kernel->second.name.c_str());
  function = known;
  return result;
}

}  // namespace

extern "C" {

const void* __hipRegisterFatBinary(const FatBinary* binary) { return binary; }

void __hipRegisterFunction(const FatBinary* binary, const void* stub, char* /*device_name*/,
                           const char* name) {
  const std::lock_guard lock(kernels().mutex);
  kernels().by_stub[stub] = {binary, name};
}

const char* hipKernelNameRef(CUfunction function) {
  const char* name = nullptr;
  return cuFuncGetName(&name, function) == CUDA_SUCCESS ? name : nullptr;
}

const char* hipKernelNameRefByPtr(const void* stub, CUstream /*stream*/) {
  const std::lock_guard lock(kernels().mutex);
  const auto kernel = kernels().by_stub.find(stub);
  return kernel != kernels().by_stub.end() ? kernel->second.name.c_str() : nullptr;
}

int hipFuncGetAttributes(FunctionFacts* facts, const void* stub) {
  return call([&] {
    CUfunction function = nullptr;
    int shared = 0;
    CUresult result = find_function(stub, function);
    if (result == CUDA_SUCCESS)
      result = cuFuncGetAttribute(&facts->registers, CU_FUNC_ATTRIBUTE_NUM_REGS, function);
    if (result == CUDA_SUCCESS)
      result = cuFuncGetAttribute(&shared, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function);
    facts->shared_bytes = shared;
    return result;
  });
}

// It says what four of an MI300X's compute units would: the version, the threads, the units, the LDS and the
// wave.
int hipDeviceGetAttribute(int* value, int attribute, int /*device*/) {
  static const std::map<int, int> known{{23, 9}, {61, 4}, {57, 2048}, {63, 4}, {74, 65536}, {87, 64}};
  return call(
      [&] {
        if (!known.contains(attribute)) return CUDA_ERROR_INVALID_VALUE;
        *value = known.at(attribute);
        return CUDA_SUCCESS;
      },
      Needs::device);
}

int hipLaunchKernel(const void* stub, Dimensions grid, Dimensions block, void** arguments, std::size_t shared,
                    CUstream stream) {
  return call([&] {
    CUfunction function = nullptr;
    const CUresult found = find_function(stub, function);
    if (found != CUDA_SUCCESS) return found;
    return cuLaunchKernel(function, grid.x, grid.y, grid.z, block.x, block.y, block.z,
                          static_cast<unsigned>(shared), stream, arguments, nullptr);
  });
}

int hipLaunchKernel_spt(const void* stub, Dimensions grid, Dimensions block, void** arguments,
                        std::size_t shared, CUstream stream) {
  return hipLaunchKernel(stub, grid, block, arguments, shared,
                         stream != nullptr ? stream : CU_STREAM_PER_THREAD);
}

[[gnu::alias("hipLaunchKernel")]] decltype(hipLaunchKernel) hipLaunchCooperativeKernel;

int hipExtLaunchKernel(const void* stub, Dimensions grid, Dimensions block, void** arguments,
                       std::size_t shared, CUstream stream, CUevent /*start*/, CUevent stop, int /*flags*/) {
  const int launched = hipLaunchKernel(stub, grid, block, arguments, shared, stream);
  return launched != 0 || stop == nullptr ? launched : call([&] { return cuEventRecord(stop, stream); });
}

// Its first sizes are in threads, not in blocks.
int hipExtModuleLaunchKernel(CUfunction function, unsigned x, unsigned y, unsigned z, unsigned block_x,
                             unsigned block_y, unsigned block_z, std::size_t shared, CUstream stream,
                             void** arguments, void** extra, CUevent /*start*/, CUevent stop) {
  return call([&] {
    if (block_x == 0 || block_y == 0 || block_z == 0) return CUDA_ERROR_INVALID_VALUE;
    const CUresult launched =
        cuLaunchKernel(function, x / block_x, y / block_y, z / block_z, block_x, block_y, block_z,
                       static_cast<unsigned>(shared), stream, arguments, extra);
    return launched != CUDA_SUCCESS || stop == nullptr ? launched : cuEventRecord(stop, stream);
  });
}

[[gnu::alias("hipExtModuleLaunchKernel")]] decltype(hipExtModuleLaunchKernel) hipHccModuleLaunchKernel;
[[gnu::alias("hipExtModuleLaunchKernel")]] decltype(hipExtModuleLaunchKernel) by_ext_cxx_name asm(
    "_Z24hipExtModuleLaunchKernelP18ihipModuleSymbol_tjjjjjjmP12ihipStream_tPPvS4_P11ihipEvent_tS6_j");
[[gnu::alias("hipExtModuleLaunchKernel")]] decltype(hipExtModuleLaunchKernel) by_hcc_cxx_name asm(
    "_Z24hipHccModuleLaunchKernelP18ihipModuleSymbol_tjjjjjjmP12ihipStream_tPPvS4_P11ihipEvent_tS6_");
}

}  // namespace emu::hip
