#include "scheduler/plan/layout.hpp"

namespace gpuswap::plan {

Layout::Layout(const Scenario& scenario)
    : scenario_(&scenario),
      slots_(scenario.jobs.size()),
      free_(scenario.steps, scenario.gpus),
      busy_from_(static_cast<std::size_t>(scenario.steps + 1) * scenario.gpus,
                 static_cast<std::int16_t>(scenario.steps)) {
  for (std::size_t job = 0; job < slots_.size(); ++job) {
    if (const auto first = scenario.jobs[job].running_on) place(job, {0, *first});
  }
}

void Layout::place(std::size_t job, Slot slot) {
  mark(scenario_->jobs[job], slots_[job].emplace(slot), true);
}

void Layout::remove(std::size_t job) {
  mark(scenario_->jobs[job], *slots_[job], false);
  slots_[job].reset();
}

void Layout::mark(const Job& job, Slot slot, bool busy) {
  const int end = scenario_->end_of(job, slot.start);
  for (int step = slot.start; step < end; ++step) free_[step] += busy ? -job.gpus : job.gpus;
  for (int gpu = slot.first_gpu; gpu < slot.first_gpu + job.gpus; ++gpu) {
    for (int step = end - 1; step >= slot.start || (step >= 0 && is_free(gpu, step)); --step) {
      const int next = busy && step >= slot.start ? step : busy_from(gpu, step + 1);
      busy_from_[step * scenario_->gpus + gpu] = static_cast<std::int16_t>(next);
    }
  }
}

}  // namespace gpuswap::plan
