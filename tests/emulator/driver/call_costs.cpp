#include "tests/emulator/driver/call_costs.hpp"

#include <algorithm>
#include <thread>

namespace emu {
namespace {

constexpr std::chrono::microseconds ordinary_call(2);
constexpr std::string_view thread_local_calls[] = {"cuCtxGetCurrent",  "cuCtxSetCurrent",
                                                   "cuCtxPushCurrent", "cuCtxPopCurrent",
                                                   "cuCtxGetDevice",   "cuThreadExchangeStreamCaptureMode"};

// When this process's latest pinning ends.
std::atomic<Clock::time_point> pinning_until;

void take_pinning_time(PageRates rates, PageBytes bytes) {
  const Unlocked unlocked;
  const Clock::time_point end = machine()->book_pinning(time_for(*machine(), rates, bytes));
  pinning_until = end;
  std::this_thread::sleep_until(end);
}

}  // namespace

void charge_for_call(std::string_view name) {
  if (switches().costs == 0 || std::ranges::count(thread_local_calls, name) != 0) return;
  std::this_thread::sleep_until(pinning_until.load());
  // A sleep would take ten times as long.
  for (const auto end = Clock::now() + ordinary_call * switches().costs; Clock::now() < end;) {
  }
}

void charge(std::chrono::microseconds cost) {
  if (switches().costs == 0) return;
  const Unlocked unlocked;
  std::this_thread::sleep_for(cost * switches().costs);
}

void charge_for_pinning(PageRates rates, std::uint64_t bytes) {
  if (host_takes_time(*machine())) take_pinning_time(rates, {bytes, 0});
}

void charge_for_pinning(PageRates rates, const void* host, std::uint64_t bytes) {
  if (host_takes_time(*machine())) take_pinning_time(rates, mapped_pages(host, bytes));
}

}  // namespace emu
