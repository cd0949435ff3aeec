// The node's network and storage traffic, from the kernel's counters.
#pragma once

#include "tools/kubernetes/node_report.hpp"

namespace gpuswap::kubernetes {

struct IoCounters {
  double network_bytes = 0;
  double storage_bytes = 0;
  double interrupt_seconds = 0;
  double stall = 0;
};

// Below `root` are proc and sys. What cannot be read counts as nothing.
IoCounters read_io_counters(const std::string& root = "");

IoReport io_between(const IoCounters& before, const IoCounters& after, Duration time);

}  // namespace gpuswap::kubernetes
