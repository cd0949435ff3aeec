// Where and when the batch jobs run, kept so that what is free can be looked up at once.
#pragma once

#include "scheduler/plan/plan.hpp"

namespace gpuswap::plan {

class Layout {
 public:
  // With the jobs that are running.
  explicit Layout(const Scenario& scenario);

  [[nodiscard]] const std::vector<std::optional<Slot>>& slots() const { return slots_; }
  [[nodiscard]] int free_gpus(int step) const { return free_[step]; }

  // The first step from `step` on at which the GPU has a job, or the horizon.
  [[nodiscard]] int busy_from(int gpu, int step) const { return busy_from_[step * scenario_->gpus + gpu]; }
  [[nodiscard]] bool is_free(int gpu, int step) const { return busy_from(gpu, step) > step; }
  [[nodiscard]] int block_busy_from(int first, int gpus, int step) const {
    int least = busy_from(first, step);
    for (int gpu = first + 1; gpu < first + gpus && least > step; ++gpu)
      least = std::min(least, busy_from(gpu, step));
    return least;
  }

  void place(std::size_t job, Slot slot);
  void remove(std::size_t job);

 private:
  void mark(const Job& job, Slot slot, bool busy);

  const Scenario* scenario_;
  std::vector<std::optional<Slot>> slots_;
  std::vector<int> free_;
  std::vector<std::int16_t> busy_from_;  // with a row for the horizon too
};

}  // namespace gpuswap::plan
