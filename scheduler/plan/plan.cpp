#include "scheduler/plan/plan.hpp"

namespace gpuswap::plan {

Worth worth_of(const Scenario& scenario, const Plan& plan) {
  Worth worth;
  double used = 0;
  for (std::size_t at = 0; at < scenario.jobs.size(); ++at) {
    if (!plan.slots[at]) continue;
    const Job& job = scenario.jobs[at];
    const int start = plan.slots[at]->start;
    worth.value += scenario.value_of(job, start);
    used += job.gpus * (scenario.end_of(job, start) - start);
  }
  for (int step = 0; step < scenario.steps; ++step) {
    const int served = std::min(scenario.realtime_demand[step], static_cast<int>(plan.realtime[step].size()));
    used += served;
    worth.shortfall += scenario.realtime_demand[step] - served;
  }
  worth.value -= scenario.shortfall_penalty * worth.shortfall;
  worth.utilization = used / scenario.gpus / scenario.steps;
  return worth;
}

}  // namespace gpuswap::plan
