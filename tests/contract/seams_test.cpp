// Whether calls that cover two device handles behave as they do on one plain allocation. The shim splits a
// call only where host memory is involved, so any difference here is one that programs would meet.
#include <unistd.h>

#include <numeric>

#include "tests/contract/gpu.hpp"
#include "tests/contract/question.hpp"

namespace contract {
namespace {

constexpr std::size_t seam_pitch = 2048;
constexpr std::size_t seam_rows = 64;
constexpr std::size_t seam_bytes = seam_pitch * seam_rows;
using SeamWords = std::vector<std::uint32_t>;

// What a call may use. `from` and `to` have `seam_bytes` each, with the seam in the middle if there is one.
struct SeamOperands {
  CUdeviceptr whole;  // The start of the range that `from` is in.
  CUdeviceptr from;
  CUdeviceptr to;
  void* pinned;
  void* pageable;
  CUstream stream;
};

struct SeamCall {
  const char* name;
  CUresult (*make)(const SeamOperands&);
};

CUDA_MEMCPY2D device_rectangle(const SeamOperands& on, CUmemorytype type = CU_MEMORYTYPE_DEVICE) {
  return {.srcMemoryType = type,
          .srcDevice = on.from,
          .srcPitch = seam_pitch,
          .dstMemoryType = type,
          .dstDevice = on.to,
          .dstPitch = seam_pitch,
          .WidthInBytes = seam_pitch - 48,
          .Height = seam_rows};
}

CUresult copy_as_batch(CUdeviceptr to, CUdeviceptr from, CUstream stream) {
  if (!is_exported("cuMemcpyBatchAsync_v2")) return CUDA_ERROR_NOT_SUPPORTED;
  std::size_t size = seam_bytes;
  std::size_t first = 0;
  CUmemcpyAttributes attributes = {.srcAccessOrder = CU_MEMCPY_SRC_ACCESS_ORDER_STREAM};
  return API(cuMemcpyBatchAsync)(&to, &from, &size, 1, &attributes, &first, 1, stream);
}

CUresult make_and_destroy_texture(const CUDA_RESOURCE_DESC& resource) {
  const CUDA_TEXTURE_DESC sampling = {};
  CUtexObject texture = 0;
  const CUresult result = API(cuTexObjectCreate)(&texture, &resource, &sampling, nullptr);
  return result == CUDA_SUCCESS ? API(cuTexObjectDestroy)(texture) : result;
}

const std::vector<SeamCall> rectangle_calls = {
    {"fill",
     [](const SeamOperands& on) {
       return API(cuMemsetD2D32Async)(on.to, seam_pitch, 7, seam_pitch / 8, seam_rows, on.stream);
     }},
    {"device to device",
     [](const SeamOperands& on) {
       const CUDA_MEMCPY2D copy = device_rectangle(on);
       return API(cuMemcpy2DAsync)(&copy, on.stream);
     }},
    {"unified addresses",
     [](const SeamOperands& on) {
       const CUDA_MEMCPY2D copy = device_rectangle(on, CU_MEMORYTYPE_UNIFIED);
       return API(cuMemcpy2DAsync)(&copy, on.stream);
     }},
    {"unaligned",
     [](const SeamOperands& on) {
       CUDA_MEMCPY2D copy = device_rectangle(on);
       copy.srcPitch = copy.dstPitch = seam_pitch - 5;
       copy.WidthInBytes -= 1;
       return API(cuMemcpy2DUnaligned)(&copy);
     }},
    {"to pinned memory",
     [](const SeamOperands& on) {
       CUDA_MEMCPY2D copy = device_rectangle(on);
       copy.dstMemoryType = CU_MEMORYTYPE_HOST;
       copy.dstHost = on.pinned;
       return API(cuMemcpy2DAsync)(&copy, on.stream);
     }},
    {"from pageable memory",
     [](const SeamOperands& on) {
       CUDA_MEMCPY2D copy = device_rectangle(on);
       copy.srcMemoryType = CU_MEMORYTYPE_HOST;
       copy.srcHost = on.pageable;
       return API(cuMemcpy2D)(&copy);
     }},
};

const std::vector<SeamCall> linear_calls = {
    {"peer",
     [](const SeamOperands& on) {
       CUcontext context = nullptr;
       MUST(cuCtxGetCurrent, &context);
       return API(cuMemcpyPeerAsync)(on.to, context, on.from, context, seam_bytes, on.stream);
     }},
    {"batch on the device", [](const SeamOperands& on) { return copy_as_batch(on.to, on.from, on.stream); }},
    {"batch to pinned memory",
     [](const SeamOperands& on) {
       return copy_as_batch(reinterpret_cast<CUdeviceptr>(on.pinned), on.from, on.stream);
     }},
    {"batch from pageable memory",
     [](const SeamOperands& on) {
       return copy_as_batch(on.to, reinterpret_cast<CUdeviceptr>(on.pageable), on.stream);
     }},
    {"write and wait for a value",
     [](const SeamOperands& on) {
       const CUdeviceptr word = on.to + seam_bytes / 2;
       const CUresult written = API(cuStreamWriteValue32)(on.stream, word, 7, 0);
       if (written != CUDA_SUCCESS) return written;
       return API(cuStreamWaitValue32)(on.stream, word, 7, CU_STREAM_WAIT_VALUE_EQ);
     }},
};

const std::vector<SeamCall> describing_calls = {
    {"linear texture",
     [](const SeamOperands& on) {
       CUDA_RESOURCE_DESC resource = {.resType = CU_RESOURCE_TYPE_LINEAR};
       resource.res.linear = {on.from, CU_AD_FORMAT_FLOAT, 1, seam_bytes};
       return make_and_destroy_texture(resource);
     }},
    {"pitched texture",
     [](const SeamOperands& on) {
       CUDA_RESOURCE_DESC resource = {.resType = CU_RESOURCE_TYPE_PITCH2D};
       resource.res.pitch2D = {on.from, CU_AD_FORMAT_FLOAT, 1, seam_pitch / 4, seam_rows, seam_pitch};
       return make_and_destroy_texture(resource);
     }},
    {"dma-buf",
     [](const SeamOperands& on) {
       int descriptor = -1;
       const CUresult result = API(cuMemGetHandleForAddressRange)(&descriptor, on.whole, 2 * granule(),
                                                                  CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0);
       if (result == CUDA_SUCCESS) close(descriptor);
       return result;
     }},
    {"P2P tokens",
     [](const SeamOperands& on) {
       CUDA_POINTER_ATTRIBUTE_P2P_TOKENS tokens = {};
       return API(cuPointerGetAttribute)(&tokens, CU_POINTER_ATTRIBUTE_P2P_TOKENS, on.whole);
     }},
    {"SYNC_MEMOPS",
     [](const SeamOperands& on) {
       const unsigned enabled = 1;
       return API(cuPointerSetAttribute)(&enabled, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, on.whole);
     }},
};

struct SeamOutcome {
  CUresult result = CUDA_SUCCESS;
  SeamWords on_device = SeamWords(seam_bytes / 4);
  SeamWords on_host;
};

// Makes the call on the middle of two ranges of two granules each.
SeamOutcome outcome_of(const SeamCall& call, CUdeviceptr source, CUdeviceptr target) {
  SeamWords pageable(seam_bytes / 4);
  std::iota(pageable.begin(), pageable.end(), 1);
  const auto pinned = pinned_words(pageable.size());
  const auto stream = new_stream();
  const std::size_t offset = granule() - seam_bytes / 2;
  const SeamOperands operands = {source, source + offset, target + offset, pinned, pageable.data(), stream};
  MUST(cuMemcpyHtoD, operands.from, pageable.data(), seam_bytes);
  MUST(cuMemsetD8, operands.to, 0, seam_bytes);
  MUST(cuCtxSynchronize);

  SeamOutcome outcome = {.result = call.make(operands)};
  must_succeed(API(cuCtxSynchronize)(), call.name);
  MUST(cuMemcpyDtoH, outcome.on_device.data(), operands.to, seam_bytes);
  outcome.on_host.assign(pinned.get(), pinned.get() + pageable.size());
  return outcome;
}

std::string compare_with_plain_memory(const SeamCall& call) {
  const SeamOutcome plain = outcome_of(call, allocate(2 * granule()), allocate(2 * granule()));
  const SeamOutcome split = outcome_of(call, ChunkedRange(2).address(), ChunkedRange(2).address());
  if (split.result != plain.result) {
    return "no, " + name_of(split.result) + " where plain memory gives " + name_of(plain.result);
  }
  if (plain.result != CUDA_SUCCESS) return "both give " + name_of(plain.result);
  return verdict(split.on_device == plain.on_device && split.on_host == plain.on_host);
}

void ask_about_two_handles(const std::vector<SeamCall>& calls) {
  ask([&] {
    use_gpu();
    Findings findings;
    for (const SeamCall& call : calls) findings.add(call.name, compare_with_plain_memory(call));
    return findings.text();
  });
}

TEST(Question, RectanglesCrossTwoDeviceHandles) { ask_about_two_handles(rectangle_calls); }
TEST(Question, OtherTransfersCrossTwoDeviceHandles) { ask_about_two_handles(linear_calls); }
TEST(Question, TexturesAndRdmaCoverTwoDeviceHandles) { ask_about_two_handles(describing_calls); }

}  // namespace
}  // namespace contract
