#include <algorithm>
#include <cmath>
#include <random>

#include "scheduler/plan/plan.hpp"

namespace gpuswap::plan {

Plan replay(const Scenario& scenario, double error, unsigned seed) {
  constexpr double effort = 0.5;
  std::mt19937 random(seed);
  std::normal_distribution<double> normal;
  Plan done{std::vector<std::optional<Slot>>(scenario.jobs.size())};
  for (int now = 0; now < scenario.steps; ++now) {
    Scenario rest = scenario;
    rest.steps -= now;
    rest.realtime_demand.erase(rest.realtime_demand.begin(), rest.realtime_demand.begin() + now);
    for (int step = 1; step < rest.steps; ++step) {
      int& demand = rest.realtime_demand[step];
      demand = static_cast<int>(std::lround(std::max(0.0, demand * (1 + error * normal(random)))));
    }
    if (now > 0) rest.realtime_now = done.realtime.back();
    rest.jobs.clear();
    std::vector<std::size_t> origins;
    for (std::size_t index = 0; index < scenario.jobs.size(); ++index) {
      Job job = scenario.jobs[index];
      job.arrival = std::max(0, job.arrival - now);
      if (const auto& slot = done.slots[index]) {
        job.steps -= now - slot->start;
        job.running_on = slot->first_gpu;
      }
      if (job.steps <= 0) continue;
      rest.jobs.push_back(std::move(job));
      origins.push_back(index);
    }
    const Plan plan = search(rest, effort);
    done.realtime.push_back(plan.realtime.front());
    for (std::size_t at = 0; at < origins.size(); ++at) {
      auto& slot = done.slots[origins[at]];
      if (!slot && plan.slots[at] && plan.slots[at]->start == 0) slot = {now, plan.slots[at]->first_gpu};
    }
  }
  return done;
}

}  // namespace gpuswap::plan
