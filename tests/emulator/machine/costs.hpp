// What host pages cost on the modelled machine. Each rate is that of a real machine with a link of 41.7 GB/s,
// and is scaled by the same factor as the emulated link. docs/emulator.md gives the source of each.
#pragma once

#include "tests/emulator/machine/machine.hpp"
#include "tests/emulator/machine/page_sizes.hpp"

namespace emu {

// Bytes a second, for one thread.
struct PageRates {
  double small;
  double huge;
};

inline constexpr double real_link_rate = 41.7e9;
inline constexpr PageRates mapping_rates{3.0 * gib, 1000.0 * gib};
// Making and mapping small pages together runs at 1.25 GiB/s.
inline constexpr PageRates making_rates{1 / (1 / (1.25 * gib) - 1 / mapping_rates.small), 2.25 * gib};
inline constexpr PageRates freeing_rates{6.0 * gib, 200.0 * gib};
inline constexpr PageRates registering_rates{6e9, 15e9};
inline constexpr PageRates unregistering_rates{12e9, 30e9};
inline constexpr PageRates pinned_allocation_rates{9e9, 9e9};

inline constexpr int host_cores = 16;
inline constexpr int max_parallel_page_work = 8;  // More threads than this make pages no faster.

[[nodiscard]] inline bool host_takes_time(const Machine& machine) {
  return machine.switches().costs != 0 && machine.hardware().link_rate != 0;
}

[[nodiscard]] inline Clock::duration time_for(const Machine& machine, PageRates rates, PageBytes bytes) {
  const double real_seconds =
      static_cast<double>(bytes.small) / rates.small + static_cast<double>(bytes.huge) / rates.huge;
  const double scale = real_link_rate / static_cast<double>(machine.hardware().link_rate);
  return std::chrono::ceil<Clock::duration>(std::chrono::duration<double>(real_seconds * scale));
}

}  // namespace emu
