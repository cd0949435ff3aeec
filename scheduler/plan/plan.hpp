// A plan, what it is worth, and the ways to make one.
#pragma once

#include "scheduler/plan/scenario.hpp"

namespace gpuswap::plan {

struct Slot {
  int start = 0;
  int first_gpu = 0;
};

struct Plan {
  std::vector<std::optional<Slot>> slots;  // for each of the scenario's jobs
  std::vector<std::vector<int>> realtime;  // for each step, the GPUs that serve the demand
};

struct Worth {
  double value = 0;
  double utilization = 0;
  int shortfall = 0;  // in GPU-steps
};

Worth worth_of(const Scenario& scenario, const Plan& plan);

// The same scenario always gives the same plan. An `effort` of 1 is about half a second at most.
Plan search(const Scenario& scenario, double effort = 1);

// Reserves the peak demand throughout, and starts jobs in the order of their arrival. One that could never
// run beside the reservation holds nobody up. With `backfill` a job may go ahead, where that delays no
// earlier one.
Plan fifo(const Scenario& scenario, bool backfill = false);

// What comes of planning again at each step, and committing only that step. The present demand is known; each
// later one is forecast with a normal error, of which `error` is the standard deviation as a part of the
// demand.
Plan replay(const Scenario& scenario, double error, unsigned seed);

// Each plan under its title, as SVG.
std::string gantt_chart(const Scenario& scenario, const std::vector<std::pair<std::string, Plan>>& plans);

}  // namespace gpuswap::plan
