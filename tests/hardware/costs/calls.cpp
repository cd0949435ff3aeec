// What the calls that every program makes cost. Under `gpuswap run` the same figures show what the shim adds.
#include "tests/hardware/costs/measure.hpp"

namespace costs {
namespace {

constexpr int many_calls = 500;

std::string time_launches(bool wait) {
  const auto stream = contract::new_stream();
  const auto word = contract::allocate(4);
  CUfunction store = contract::kernel("store");
  CUdeviceptr address = word;
  std::uint32_t value = 1;
  void* arguments[] = {&address, &value};
  Samples launches;
  Samples waits;
  for (int call = 0; call < many_calls; ++call) {
    TIME(launches, cuLaunchKernel, store, 1, 1, 1, 1, 1, 1, 0, stream, +arguments, nullptr);
    if (wait) TIME(waits, cuStreamSynchronize, stream);
  }
  MUST(cuStreamSynchronize, stream);
  return "launch " + launches.text() + (wait ? ", wait " + waits.text() : "");
}

std::string time_allocations(std::size_t size) {
  Samples allocations;
  Samples frees;
  for (int round = 0; round < (size < 128 * mib ? 41 : 5); ++round) {
    CUdeviceptr address = 0;
    TIME(allocations, cuMemAlloc, &address, size);
    TIME(frees, cuMemFree, address);
  }
  return "allocate " + allocations.text() + ", free " + frees.text();
}

// A wait lets the pool give its memory back, so that the next allocation must get it again.
std::string time_pool(std::size_t size, bool wait) {
  const auto stream = contract::new_stream();
  Samples allocations;
  Samples frees;
  Samples waits;
  // Even if no free has taken effect, all of these fit the card.
  const std::size_t rounds = std::min<std::size_t>(41, contract::free_bytes() / 2 / size);
  for (std::size_t round = 0; round < rounds; ++round) {
    CUdeviceptr address = 0;
    TIME(allocations, cuMemAllocAsync, &address, size, stream);
    TIME(frees, cuMemFreeAsync, address, stream);
    if (wait) TIME(waits, cuStreamSynchronize, stream);
  }
  MUST(cuStreamSynchronize, stream);
  return "allocate " + allocations.text() + ", free " + frees.text() + (wait ? ", wait " + waits.text() : "");
}

std::string time_memory_info() {
  Samples calls;
  std::size_t free = 0;
  std::size_t total = 0;
  for (int call = 0; call < many_calls; ++call) TIME(calls, cuMemGetInfo, &free, &total);
  return calls.text() + "; it shows " + size_text(free) + " free of " + size_text(total);
}

}  // namespace

void measure_calls(const Sizes& /*sizes*/) {
  report("launches in a row", [] { return time_launches(false); });
  report("launches that are each waited for", [] { return time_launches(true); });
  for (const std::size_t size : {mib / 256, 2 * mib, 20 * mib, 128 * mib, 1024 * mib, 20480 * mib}) {
    if (size > contract::free_bytes() / 2) continue;
    report("cuMemAlloc of " + size_text(size), [&] { return time_allocations(size); });
  }
  report("cuMemAllocAsync of 20 MiB", [] { return time_pool(20 * mib, false); });
  report("the same, each waited for", [] { return time_pool(20 * mib, true); });
  report("cuMemGetInfo", time_memory_info);
}

}  // namespace costs
