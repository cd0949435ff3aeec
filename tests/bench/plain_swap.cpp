// plain_swap SIZE STEP WINDOW: copies SIZE bytes from the card to fresh host pages, STEP at a time, as fast
// as a program without gpuswap can, and prints the bytes a second. It makes, registers, fills, unregisters
// and frees every page, and has at most WINDOW bytes of them at once.
#include <cuda.h>

#include <array>
#include <atomic>
#include <deque>
#include <semaphore>
#include <string>
#include <thread>
#include <vector>

#include "tests/bench/plain_pages.hpp"

namespace {

constexpr int page_threads = 8;
constexpr std::size_t copies_in_flight = 2;

void check(CUresult result) { plain::require(result == CUDA_SUCCESS, "a call of the driver"); }

class Swap {
 public:
  Swap(std::size_t size, std::size_t step, std::size_t window)
      : step_(step), steps_(size / step), pages_(size), room_(static_cast<std::ptrdiff_t>(window / step)) {
    for (std::size_t index = 0; index < steps_; ++index) made_.emplace_back(0);
    check(cuMemAlloc(&source_, step));
    check(cuStreamCreate(&stream_, CU_STREAM_NON_BLOCKING));
    for (CUevent& event : landed_) check(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
  }

  // The driver's calls are all on one thread, since a registration would hold up those of any other.
  void run() {
    std::vector<std::jthread> threads;
    threads.reserve(page_threads + 1);
    for (int thread = 0; thread < page_threads; ++thread) threads.emplace_back([this] { make_pages(); });
    threads.emplace_back([this] { free_pages(); });
    for (std::size_t index = 0; index < steps_ + copies_in_flight; ++index) {
      if (index >= copies_in_flight) finish(index - copies_in_flight);
      if (index < steps_) start(index);
    }
  }

 private:
  void make_pages() {
    for (;;) {
      room_.acquire();
      const std::size_t index = next_to_make_++;
      if (index >= steps_) return room_.release();
      plain::require(pages_.collapse(index * step_, step_) || pages_.fault(index * step_, step_),
                     "making pages");
      made_[index].release();
    }
  }

  void start(std::size_t index) {
    made_[index].acquire();
    check(cuMemHostRegister(pages_.at(index * step_), step_, 0));
    check(cuMemcpyDtoHAsync(pages_.at(index * step_), source_, step_, stream_));
    check(cuEventRecord(landed_.at(index % copies_in_flight), stream_));
  }

  void finish(std::size_t index) {
    check(cuEventSynchronize(landed_.at(index % copies_in_flight)));
    check(cuMemHostUnregister(pages_.at(index * step_)));
    unregistered_.release();
  }

  void free_pages() {
    for (std::size_t index = 0; index < steps_; ++index) {
      unregistered_.acquire();
      pages_.free(index * step_, step_);
      room_.release();
    }
  }

  std::size_t step_;
  std::size_t steps_;
  plain::Pages pages_;
  std::counting_semaphore<> room_;
  std::counting_semaphore<> unregistered_{0};
  std::deque<std::binary_semaphore> made_;
  std::atomic<std::size_t> next_to_make_ = 0;
  CUdeviceptr source_ = 0;
  CUstream stream_ = nullptr;
  std::array<CUevent, copies_in_flight> landed_{};
};

}  // namespace

int main(int argc, char** argv) {
  plain::require(argc == 4, "usage: plain_swap SIZE STEP WINDOW");
  const std::size_t step = std::stoull(argv[2]);
  const std::size_t size = std::stoull(argv[1]) / step * step;
  CUcontext context = nullptr;
  check(cuInit(0));
  check(cuDevicePrimaryCtxRetain(&context, 0));
  check(cuCtxSetCurrent(context));
  Swap swap(size, step, std::stoull(argv[3]));
  std::printf("%.0f\n", static_cast<double>(size) / plain::seconds([&] { swap.run(); }));
}
