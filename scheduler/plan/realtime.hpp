// Serves the real-time demand from the GPUs that a layout leaves free, within the limit on swaps.
#pragma once

#include "scheduler/plan/layout.hpp"

namespace gpuswap::plan {

class RealtimeSets {
 public:
  explicit RealtimeSets(const Scenario& scenario) : scenario_(scenario) {}

  // The shortfall in GPU-steps, or nothing if the GPUs that serve now cannot leave before their jobs start.
  std::optional<int> fit(const Layout& layout);

  // What `fit` found last, less the GPUs that are held for nothing.
  std::vector<std::vector<int>> sets();

 private:
  // A GPU serves from step `from` until `to`. Each end is a swap, unless it is an end of the horizon.
  struct Stint {
    int gpu;
    int from;
    int to;
    bool joins;
  };

  [[nodiscard]] bool has_room(int step) const;
  [[nodiscard]] int latest_room(int latest, int earliest) const;
  [[nodiscard]] int earliest_join(const Layout& layout, int gpu, int step) const;
  void count(const Stint& stint, int sign);
  void change(Stint& stint, int from, int to);
  bool leave_earlier(Stint& stint);
  void make_room(const Layout& layout, int step);
  bool add_one(const Layout& layout, int step);

  const Scenario& scenario_;
  std::vector<Stint> stints_;
  std::vector<int> swaps_;    // before each step
  std::vector<int> serving_;  // at each step
  std::vector<int> latest_;   // each GPU's last stint, or -1
};

}  // namespace gpuswap::plan
