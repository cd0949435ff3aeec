#include "swapd/os/machine_memory.hpp"

#include <fstream>
#include <limits>

namespace gpuswap {

policy::MachineMemory MachineMemoryReader::read(Instant now) {
  if (now < due_) return last_;
  due_ = now + interval;
  std::ifstream lines("/proc/meminfo");
  std::string name;
  for (std::int64_t kib = 0; lines >> name >> kib;
       lines.ignore(std::numeric_limits<std::streamsize>::max(), '\n')) {
    if (name == "MemTotal:") last_.total = 1_KiB * kib;
    if (name == "MemAvailable:") last_.available = 1_KiB * kib;
  }
  return last_;
}

}  // namespace gpuswap
