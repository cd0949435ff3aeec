// The time that calls take under the switch `costs`.
#pragma once

#include "tests/emulator/driver/driver.hpp"
#include "tests/emulator/machine/costs.hpp"

namespace emu {

// What every call pays before it takes the driver's lock. It also waits for a registration that another
// thread of the process is making, unless it only reads or changes the calling thread's own state.
void charge_for_call(std::string_view name);

// The rest need the driver's lock, and let go of it.

// A call's published time, scaled.
void charge(std::chrono::microseconds cost);
// Pinning or unpinning host memory. One runs at a time on the whole machine. Copies and kernels go on.
void charge_for_pinning(PageRates rates, std::uint64_t bytes);
void charge_for_pinning(PageRates rates, const void* host, std::uint64_t bytes);

}  // namespace emu
