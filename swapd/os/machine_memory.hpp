// How much of the machine's memory is still to be had.
#pragma once

#include "swapd/policy/state.hpp"

namespace gpuswap {

// Reads /proc/meminfo, and keeps the answer for a while, since every plan asks.
class MachineMemoryReader {
 public:
  static constexpr Duration interval = 1s;

  policy::MachineMemory read(Instant now);

 private:
  policy::MachineMemory last_;
  Instant due_ = Instant::min();
};

}  // namespace gpuswap
