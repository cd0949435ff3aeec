// Plays jobs that arrive and leave, to show what a placement costs over time.
#pragma once

#include "scheduler/place/placer.hpp"

namespace gpuswap::place {

struct Replay {
  double seconds = 0;              // from the first arrival until the last job ends
  double stalled_gpu_hours = 0;    // held by jobs that waited for storage or for I/O CPU
  double mean_wait_seconds = 0;    // in the queue
  Stranded stranded{};             // the mean while jobs arrive
  std::vector<std::string> never;  // the jobs that fit no node
};

// A job needs the time from its arrival to its departure, and waits until it fits; later ones may pass it.
// With `sees_io` off the policy knows nothing of storage and I/O CPU. Where a node's jobs then ask more of
// either than it has, those that use it all slow down in proportion.
Replay replay(const std::vector<Node>& nodes, std::vector<Job> jobs, PolicyName policy, bool sees_io);

}  // namespace gpuswap::place
