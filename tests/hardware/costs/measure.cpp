#include "tests/hardware/costs/measure.hpp"

#include <algorithm>
#include <iomanip>
#include <iostream>
#include <sstream>

namespace costs {
namespace {

std::string decimal(double value, int places) {
  std::ostringstream text;
  text << std::fixed << std::setprecision(places) << value;
  return text.str();
}

}  // namespace

double seconds_of(const std::function<void()>& work) {
  const auto began = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - began).count();
}

double seconds_over_pieces(const Sizes& sizes, int threads, const std::function<void(std::size_t)>& work) {
  CUcontext context = nullptr;
  MUST(cuCtxGetCurrent, &context);
  std::atomic<std::size_t> next = 0;
  const auto take_pieces = [&] {
    MUST(cuCtxSetCurrent, context);
    for (std::size_t index = next++; index < Sizes::pieces; index = next++) work(index * sizes.piece);
  };
  return seconds_of([&] {
    std::vector<std::future<void>> workers(threads);
    for (auto& worker : workers) worker = std::async(std::launch::async, take_pieces);
    for (auto& worker : workers) worker.get();
  });
}

std::string Samples::text() const {
  if (seconds_.empty()) return "no calls";
  std::vector<double> sorted = seconds_;
  std::ranges::sort(sorted);
  return decimal(sorted[sorted.size() / 2] * 1e6, 1) + "/" + decimal(sorted.back() * 1e6, 0);
}

std::string rate_text(std::size_t bytes, double seconds) {
  return decimal(static_cast<double>(bytes) / (1024.0 * mib) / seconds, 2);
}

std::string size_text(std::size_t bytes) {
  return bytes < mib ? std::to_string(bytes / 1024) + " KiB" : std::to_string(bytes / mib) + " MiB";
}

std::string threads_text(int threads) {
  return threads == 1 ? "1 thread" : std::to_string(threads) + " threads";
}

void report(const std::string& subject, const std::function<std::string()>& figures) {
  std::string text;
  try {
    text = figures();
  } catch (const std::runtime_error& error) {
    text = std::string("not measured: ") + error.what();
  }
  std::cout << "  " << subject << ": " << text << "\n" << std::flush;
}

Owned<char*> pinned_bytes(std::size_t size) {
  void* host = nullptr;
  MUST(cuMemHostAlloc, &host, size, CU_MEMHOSTALLOC_DEVICEMAP);
  return {static_cast<char*>(host), API(cuMemFreeHost)};
}

}  // namespace costs
