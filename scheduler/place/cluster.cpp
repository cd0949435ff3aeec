#include "scheduler/place/cluster.hpp"

#include <algorithm>

namespace gpuswap::place {

bool Shape::runs_on(const std::string& model) const {
  return models.empty() || std::ranges::count(models, model) > 0;
}

int Node::gpu_milli() const {
  int sum = 0;
  for (const Card& card : cards) sum += card.share;
  return sum;
}

std::optional<Dimension> Node::shortage(const Shape& shape) const {
  std::optional<Dimension> worst;
  double least = 1;
  for (std::size_t at = 0; at < node_dimensions; ++at) {
    if (shape.needs[at] <= std::max<std::int64_t>(free[at], 0)) continue;
    const double covered = static_cast<double>(free[at]) / static_cast<double>(shape.needs[at]);
    if (worst && covered >= least) continue;
    worst = static_cast<Dimension>(at);
    least = covered;
  }
  return worst;
}

std::optional<Dimension> Node::obstacle(const Shape& shape) const {
  if (shape.gpus > 0 && !shape.runs_on(model)) return Dimension::model;
  int with_share = 0;
  int with_both = 0;
  for (const Card& card : cards) {
    with_share += card.share >= shape.share ? 1 : 0;
    with_both += card.takes(shape) ? 1 : 0;
  }
  if (with_share < shape.gpus) return Dimension::gpu;
  return with_both < shape.gpus ? Dimension::hbm : shortage(shape);
}

void Node::add(const Shape& shape, const std::vector<int>& chosen, int sign) {
  for (std::size_t at = 0; at < node_dimensions; ++at) free[at] += sign * shape.needs[at];
  for (const int index : chosen) {
    cards.at(index).share += sign * shape.share;
    cards.at(index).hbm += sign * shape.hbm;
  }
}

}  // namespace gpuswap::place
