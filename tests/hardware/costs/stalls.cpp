// Whether making, registering and unregistering host memory holds up the driver's calls on another thread.
// gpuswap does that work on threads of its own, which helps only as far as the driver lets others through.
#include <thread>

#include "tests/hardware/costs/host_pages.hpp"

namespace costs {
namespace {

// The calls that a program and the pager make meanwhile.
class Bystander {
 public:
  Bystander() { contract::store(word_, 0, stream_); }

  // Repeats the calls for as long as `work` runs on another thread.
  std::string beside(const std::function<void()>& work) {
    Samples launches;
    Samples copies;
    Samples mappings;
    CUcontext context = nullptr;
    MUST(cuCtxGetCurrent, &context);
    auto working = std::async(std::launch::async, [&] {
      MUST(cuCtxSetCurrent, context);
      work();
    });
    do {
      launches.add(seconds_of([this] {
        contract::store(word_, 1, stream_);
        MUST(cuStreamSynchronize, stream_);
      }));
      copies.add(seconds_of([this] {
        MUST(cuMemcpyDtoHAsync, pinned_, word_, 4, stream_);
        MUST(cuStreamSynchronize, stream_);
      }));
      mappings.add(seconds_of([this] { chunk_.map_fresh_handles(); }));
    } while (working.wait_for(std::chrono::seconds(0)) == std::future_status::timeout);
    working.get();
    return "launch " + launches.text() + ", copy " + copies.text() + ", remap " + mappings.text();
  }

 private:
  Owned<CUstream> stream_ = contract::new_stream();
  Owned<CUdeviceptr> word_ = contract::allocate(4);
  Owned<char*> pinned_ = pinned_bytes(4);
  contract::ChunkedRange chunk_{1};
};

}  // namespace

void measure_stalls(const Sizes& sizes) {
  Bystander bystander;
  report("beside nothing", [&] {
    return bystander.beside([] { std::this_thread::sleep_for(std::chrono::milliseconds(100)); });
  });
  for (const PageKind kind : {PageKind{true, false}, PageKind{true, true}}) {
    const HostPages pages(kind, sizes.total);
    const auto beside = [&](const char* name, const std::function<void(std::size_t)>& work) {
      report("beside " + (name + (" (" + kind.name() + ")")), [&] {
        double seconds = 0;
        const std::string calls = bystander.beside([&] { seconds = seconds_over_pieces(sizes, 1, work); });
        return calls + "; the work ran at " + rate_text(sizes.total, seconds) + " GiB/s";
      });
    };
    beside("making pages", [&](std::size_t at) {
      pages.allocate(at, sizes.piece);
      pages.populate(at, sizes.piece);
    });
    beside("registering",
           [&](std::size_t at) { MUST(cuMemHostRegister, pages.start() + at, sizes.piece, 0); });
    beside("unregistering", [&](std::size_t at) { MUST(cuMemHostUnregister, pages.start() + at); });
  }
}

}  // namespace costs
