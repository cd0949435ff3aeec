#include <algorithm>
#include <numeric>

#include "scheduler/plan/layout.hpp"

namespace gpuswap::plan {
namespace {

// Those that serve now, and then the lowest that have no job.
std::vector<int> reservation(const Scenario& scenario, const Layout& layout) {
  std::vector<int> reserved = scenario.realtime_now.value_or(std::vector<int>());
  for (int gpu = 0; gpu < scenario.gpus; ++gpu) {
    if (layout.is_free(gpu, 0) && std::ranges::count(reserved, gpu) == 0) reserved.push_back(gpu);
  }
  reserved.resize(std::min<std::size_t>(reserved.size(), std::ranges::max(scenario.realtime_demand)));
  std::ranges::sort(reserved);
  return reserved;
}

}  // namespace

Plan fifo(const Scenario& scenario, bool backfill) {
  Layout layout(scenario);
  const std::vector<int> reserved = reservation(scenario, layout);
  std::vector<std::size_t> queue(scenario.jobs.size());
  std::iota(queue.begin(), queue.end(), 0);
  std::ranges::stable_sort(queue, {}, [&](std::size_t job) { return scenario.jobs[job].arrival; });
  int head = 0;  // when the job before it started
  for (const std::size_t index : queue) {
    const Job& job = scenario.jobs[index];
    std::vector<int> blocks;
    for (int first = 0; first + job.gpus <= scenario.gpus; first += job.gpus) {
      const auto next = std::ranges::lower_bound(reserved, first);
      if (next == reserved.end() || *next >= first + job.gpus) blocks.push_back(first);
    }
    if (job.running_on || blocks.empty()) continue;
    int start = std::max(job.arrival, backfill ? 0 : head);
    for (; start < scenario.steps; ++start) {
      const auto block = std::ranges::find_if(blocks, [&](int first) {
        return layout.block_busy_from(first, job.gpus, start) >= scenario.end_of(job, start);
      });
      if (block == blocks.end()) continue;
      layout.place(index, {start, *block});
      break;
    }
    head = start;
  }
  return {layout.slots(), std::vector<std::vector<int>>(scenario.steps, reserved)};
}

}  // namespace gpuswap::plan
