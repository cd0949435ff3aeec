// Which calls wait for a kernel that is running on another stream.
#include "tests/contract/gpu.hpp"
#include "tests/contract/host_file.hpp"
#include "tests/contract/question.hpp"

namespace contract {
namespace {

// Only time can tell that a call waits. One that has not returned after this long is taken to.
constexpr std::chrono::milliseconds taken_to_wait{500};

std::string beside_a_kernel(const std::function<void()>& call) {
  const auto stream = new_stream();
  CUcontext context = nullptr;
  MUST(cuCtxGetCurrent, &context);
  Hold hold(stream);
  auto done = std::async(std::launch::async, [&] {
    MUST(cuCtxSetCurrent, context);
    call();
  });
  const bool waits = done.wait_for(taken_to_wait) == std::future_status::timeout;
  hold.release();
  try {
    done.get();
  } catch (const std::runtime_error& error) {
    return error.what();
  }
  return waits ? "waits" : "does not wait";
}

TEST(Question, WhichCallsOfASwapWaitForAKernel) {
  ask([] {
    use_gpu();
    ChunkedRange chunks(1);
    const HostFile file(granule());
    const auto host = file.map();
    CUmodule module = nullptr;
    Findings findings;
    findings.add("unmap", beside_a_kernel([&] { chunks.unmap(); }));
    findings.add("create, map and grant", beside_a_kernel([&] { chunks.map_fresh_handles(); }));
    findings.add("register", beside_a_kernel([&] { MUST(cuMemHostRegister, host, file.size(), 0); }));
    findings.add("unregister", beside_a_kernel([&] { MUST(cuMemHostUnregister, host); }));
    findings.add("load a module", beside_a_kernel([&] { MUST(cuModuleLoadData, &module, kernels_ptx); }));
    return findings.text();
  });
}

TEST(Question, WhichAllocationsAndFreesWaitForAKernel) {
  ask([] {
    constexpr std::size_t size = 4 * mib;
    use_gpu();
    const auto stream = new_stream();
    CUdeviceptr plain = 0;
    CUdeviceptr pooled = 0;
    Findings findings;
    findings.add("cuMemAlloc", beside_a_kernel([&] { MUST(cuMemAlloc, &plain, size); }));
    findings.add("cuMemAllocAsync", beside_a_kernel([&] { MUST(cuMemAllocAsync, &pooled, size, stream); }));
    findings.add("cuMemFree of pool memory", beside_a_kernel([&] { MUST(cuMemFree, pooled); }));
    findings.add("cuMemFreeAsync of plain memory",
                 beside_a_kernel([&] { MUST(cuMemFreeAsync, plain, stream); }));
    return findings.text();
  });
}

}  // namespace
}  // namespace contract
