// It goes through the steps in order, takes the GPU that stays free longest, and keeps it for as long as it
// can.
#include "scheduler/plan/realtime.hpp"

#include <algorithm>

namespace gpuswap::plan {

bool RealtimeSets::has_room(int step) const {
  return step == scenario_.steps || (step == 0 && !scenario_.realtime_now) ||
         swaps_[step] < scenario_.max_swaps;
}

// Less than `earliest` if there is none.
int RealtimeSets::latest_room(int latest, int earliest) const {
  while (latest >= earliest && !has_room(latest)) --latest;
  return latest;
}

int RealtimeSets::earliest_join(const Layout& layout, int gpu, int step) const {
  int left = 0;
  for (const Stint& stint : stints_)
    left = stint.gpu == gpu && stint.to <= step ? std::max(left, stint.to) : left;
  while (step > left && layout.is_free(gpu, step - 1)) --step;
  return step;
}

void RealtimeSets::count(const Stint& stint, int sign) {
  if (stint.joins) swaps_[stint.from] += sign;
  swaps_[stint.to] += sign;
  for (int step = stint.from; step < stint.to; ++step) serving_[step] += sign;
}

void RealtimeSets::change(Stint& stint, int from, int to) {
  count(stint, -1);
  stint.from = from;
  stint.to = to;
  count(stint, 1);
}

// As early as it is not needed.
bool RealtimeSets::leave_earlier(Stint& stint) {
  int to = stint.to;
  for (int step = to - 1; step >= stint.from && serving_[step] > scenario_.realtime_demand[step]; --step) {
    if (has_room(step) && (step > stint.from || !stint.joins)) to = step;
  }
  if (to == stint.to) return false;
  change(stint, stint.from, to);
  return true;
}

// Moves one of the swaps before `step` to an earlier time, if one can be.
void RealtimeSets::make_room(const Layout& layout, int step) {
  for (Stint& stint : stints_) {
    if (stint.to == step && leave_earlier(stint)) return;
    if (stint.from != step || !stint.joins) continue;
    const int earliest = earliest_join(layout, stint.gpu, step);
    if (const int from = latest_room(step - 1, earliest); from >= earliest)
      return change(stint, from, stint.to);
  }
}

bool RealtimeSets::add_one(const Layout& layout, int step) {
  if (!has_room(step)) make_room(layout, step);
  const int from = latest_room(step, 0);
  if (from < 0) return false;
  Stint best{-1, from, step, true};
  for (int gpu = 0; gpu < scenario_.gpus; ++gpu) {
    const int end = layout.busy_from(gpu, from);
    if (end <= best.to || (latest_[gpu] >= 0 && stints_[latest_[gpu]].to > from)) continue;
    if (const int to = latest_room(end, best.to + 1); to > best.to) best = {gpu, from, to, true};
  }
  if (best.gpu < 0) return false;
  latest_[best.gpu] = static_cast<int>(stints_.size());
  count(stints_.emplace_back(best), 1);
  return true;
}

std::optional<int> RealtimeSets::fit(const Layout& layout) {
  stints_.clear();
  swaps_.assign(scenario_.steps + 1, 0);
  serving_.assign(scenario_.steps, 0);
  latest_.assign(scenario_.gpus, -1);
  for (std::size_t at = 0; scenario_.realtime_now && at < scenario_.realtime_now->size(); ++at) {
    const int gpu = (*scenario_.realtime_now)[at];
    const int to = latest_room(layout.busy_from(gpu, 0), 0);
    if (to < 0) return std::nullopt;
    latest_[gpu] = static_cast<int>(stints_.size());
    count(stints_.emplace_back(Stint{gpu, 0, to, false}), 1);
  }
  for (int step = 0; step < scenario_.steps; ++step) {
    const int wanted = std::min(scenario_.realtime_demand[step], layout.free_gpus(step));
    while (serving_[step] < wanted && add_one(layout, step)) {
    }
  }
  int shortfall = 0;
  for (int step = 0; step < scenario_.steps; ++step)
    shortfall += std::max(0, scenario_.realtime_demand[step] - serving_[step]);
  return shortfall;
}

std::vector<std::vector<int>> RealtimeSets::sets() {
  std::vector<std::vector<int>> sets(scenario_.steps);
  std::for_each(stints_.rbegin(), stints_.rend(), [&](Stint& stint) { leave_earlier(stint); });
  for (const Stint& stint : stints_) {
    for (int step = stint.from; step < stint.to; ++step) sets[step].push_back(stint.gpu);
  }
  for (std::vector<int>& set : sets) std::ranges::sort(set);
  return sets;
}

}  // namespace gpuswap::plan
