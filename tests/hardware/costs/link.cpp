// The link's rates: by the copy engines and by kernels, and for each size of copy.
#include <cstring>

#include "tests/hardware/costs/measure.hpp"

namespace costs {
namespace {

// Each thread copies 16 bytes at a time, a whole grid apart.
constexpr const char* copy_ptx = R"(
.version 7.0
.target sm_75
.address_size 64
.visible .entry copy(.param .u64 to, .param .u64 from, .param .u64 size) {
  .reg .b64 %to, %from, %size, %offset, %stride, %at, %low, %high;
  .reg .b32 %block, %blocks, %thread, %threads;
  .reg .pred %done;
  ld.param.u64 %to, [to];
  ld.param.u64 %from, [from];
  ld.param.u64 %size, [size];
  mov.u32 %block, %ctaid.x;
  mov.u32 %blocks, %nctaid.x;
  mov.u32 %thread, %tid.x;
  mov.u32 %threads, %ntid.x;
  mad.lo.u32 %thread, %block, %threads, %thread;
  mul.lo.u32 %threads, %blocks, %threads;
  mul.wide.u32 %offset, %thread, 16;
  mul.wide.u32 %stride, %threads, 16;
NEXT:
  setp.ge.u64 %done, %offset, %size;
  @%done ret;
  add.u64 %at, %from, %offset;
  ld.global.v2.u64 {%low, %high}, [%at];
  add.u64 %at, %to, %offset;
  st.global.v2.u64 [%at], {%low, %high};
  add.u64 %offset, %offset, %stride;
  bra NEXT;
}
)";

// Queues the transfer of one piece, at the same offset on the card and on the host.
using Transfer = std::function<void(std::size_t offset, CUstream)>;

// The first half of the memory comes in, and the second half goes out.
std::string rates_each_way(const Sizes& sizes, const Transfer& bring_in, const Transfer& take_out) {
  const std::size_t half = sizes.total / 2;
  const auto inward = contract::new_stream();
  const auto outward = contract::new_stream();
  const auto seconds = [&](bool in, bool out) {
    return seconds_of([&] {
      for (std::size_t offset = 0; offset < half; offset += sizes.piece) {
        if (in) bring_in(offset, inward);
        if (out) take_out(half + offset, outward);
      }
      MUST(cuCtxSynchronize);
    });
  };
  seconds(true, true);  // The first use of anything is slower.
  const double in = seconds(true, false);
  const double out = seconds(false, true);
  const double both = seconds(true, true);
  return "in " + rate_text(half, in) + ", out " + rate_text(half, out) + ", both " +
         rate_text(2 * half, both);
}

std::string kernel_rates(const Sizes& sizes, char* pinned, unsigned blocks) {
  const auto device = contract::allocate(sizes.total);
  const CUdeviceptr host = contract::device_pointer(pinned);
  return rates_each_way(
      sizes,
      [&](std::size_t at, CUstream stream) {
        copy_by_kernel(device + at, host + at, sizes.piece, blocks, stream);
      },
      [&](std::size_t at, CUstream stream) {
        copy_by_kernel(host + at, device + at, sizes.piece, blocks, stream);
      });
}

}  // namespace

void copy_by_kernel(CUdeviceptr to, CUdeviceptr from, std::size_t size, unsigned blocks, CUstream stream) {
  void* arguments[] = {&to, &from, &size};
  MUST(cuLaunchKernel, contract::kernel("copy", copy_ptx), blocks, 1, 1, 512, 1, 1, 0, stream, arguments,
       nullptr);
}

std::string link_rates(const Sizes& sizes, char* host) {
  const auto device = contract::allocate(sizes.total);
  return rates_each_way(
      sizes,
      [&](std::size_t at, CUstream stream) {
        MUST(cuMemcpyHtoDAsync, device + at, host + at, sizes.piece, stream);
      },
      [&](std::size_t at, CUstream stream) {
        MUST(cuMemcpyDtoHAsync, host + at, device + at, sizes.piece, stream);
      });
}

void measure_link(const Sizes& sizes) {
  std::optional<Owned<char*>> allocation;
  const double allocating = seconds_of([&] { allocation = pinned_bytes(sizes.total); });
  char* pinned = *allocation;
  report("cuMemHostAlloc",
         [&] { return "allocate " + rate_text(sizes.total, allocating) + ", " + link_rates(sizes, pinned); });
  for (const std::size_t piece : {mib / 16, mib / 4, 2 * mib, 16 * mib}) {
    if (piece >= sizes.piece) continue;
    report("copies of " + size_text(piece), [&] { return link_rates({sizes.total / 2, piece}, pinned); });
  }
  for (const unsigned blocks : {8, 32, 256}) {
    report("kernels of " + std::to_string(blocks) + " blocks",
           [&] { return kernel_rates(sizes, pinned, blocks); });
  }
  const Owned<char*> pageable(new char[sizes.total], std::default_delete<char[]>());
  std::memset(pageable, 1, sizes.total);
  report("pageable memory", [&] { return link_rates(sizes, pageable); });
  for (const int threads : {1, 4, 8, 16}) {
    report("memcpy from pinned to pageable memory, " + threads_text(threads), [&] {
      const auto copy = [&](std::size_t at) { std::memcpy(pageable + at, pinned + at, sizes.piece); };
      return rate_text(sizes.total, seconds_over_pieces(sizes, threads, copy));
    });
  }
}

}  // namespace costs
