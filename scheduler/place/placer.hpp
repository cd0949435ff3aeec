// Keeps what is free on each node, and puts jobs where a policy bids lowest. Ties go to the first node.
#pragma once

#include "scheduler/place/policy.hpp"

namespace gpuswap::place {

struct Choice {
  std::size_t node = 0;
  Bid bid;
};

struct Explanation {
  std::vector<Choice> choices;                        // the best first
  std::array<std::size_t, all_dimensions> dropped{};  // how many nodes, by the Dimension that is in the way
};

class Placer {
 public:
  Placer(std::vector<Node> nodes, PolicyName policy, const Mix& mix);

  [[nodiscard]] const std::vector<Node>& nodes() const { return nodes_; }
  [[nodiscard]] Explanation explain(const Shape& shape) const;

  // Nothing only if it fits nowhere.
  std::optional<Choice> place(const Shape& shape);
  void remove(const Shape& shape, const Choice& choice);

 private:
  std::vector<Node> nodes_;
  std::unique_ptr<Policy> policy_;
  std::vector<double> standings_;
};

}  // namespace gpuswap::place
