// What the measurements of the driver's costs share: their sizes, a clock, and the way that figures are
// printed.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "tests/contract/gpu.hpp"

namespace costs {

using contract::mib;
using contract::Owned;

struct Sizes {
  static constexpr std::size_t pieces = 16;

  std::size_t total;  // How much one measurement moves or makes.
  std::size_t piece;  // How much one call does.
};

// Each of these prints its figures as they come. main.cpp says what they are.
void measure_link(const Sizes& sizes);
void measure_host_pages(const Sizes& sizes);
void measure_stalls(const Sizes& sizes);
void measure_virtual_memory(const Sizes& sizes);
void measure_host_handles(const Sizes& sizes);
void measure_calls(const Sizes& sizes);

[[nodiscard]] double seconds_of(const std::function<void()>& work);

// The time that `threads` threads take to call `work` with the offset of every piece, in this context.
[[nodiscard]] double seconds_over_pieces(const Sizes& sizes, int threads,
                                         const std::function<void(std::size_t offset)>& work);

// The times of many calls of one kind.
class Samples {
 public:
  // Times one call of the driver, which must succeed. The function is looked up outside the time.
  template <typename... Parameters, typename... Arguments>
  void time(const char* name, CUresult (*function)(Parameters...), const Arguments&... arguments) {
    const auto began = std::chrono::steady_clock::now();
    const CUresult result = function(arguments...);
    add(std::chrono::duration<double>(std::chrono::steady_clock::now() - began).count());
    contract::must_succeed(result, name);
  }

  void add(double seconds) { seconds_.push_back(seconds); }
  // The median and the longest, in microseconds.
  [[nodiscard]] std::string text() const;

 private:
  std::vector<double> seconds_;
};

#define TIME(samples, function, ...) (samples).time(#function, API(function), __VA_ARGS__)

[[nodiscard]] std::string rate_text(std::size_t bytes, double seconds);  // In GiB/s.
[[nodiscard]] std::string size_text(std::size_t bytes);
[[nodiscard]] std::string threads_text(int threads);

// Prints one line: the subject, and what `figures` returns or why it failed.
void report(const std::string& subject, const std::function<std::string()>& figures);

// The rates of copies between the card and `host`, which has `sizes.total` bytes: in, out and both at once.
[[nodiscard]] std::string link_rates(const Sizes& sizes, char* host);

// Queues a kernel of `blocks` blocks that copies `size` bytes.
void copy_by_kernel(CUdeviceptr to, CUdeviceptr from, std::size_t size, unsigned blocks, CUstream stream);

// `size` bytes from cuMemHostAlloc.
[[nodiscard]] Owned<char*> pinned_bytes(std::size_t size);

}  // namespace costs
