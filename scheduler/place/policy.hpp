// A policy only says what it would cost to put a job on a node. The Placer acts.
#pragma once

#include <memory>

#include "scheduler/place/mix.hpp"

namespace gpuswap::place {

enum class PolicyName { residual, best_fit, first_fit, fgd };
constexpr std::string_view spellings(PolicyName) { return "residual best-fit first-fit fgd"; }

// The residual policy's costs are the thousandths of a GPU that it expects to go unused because of the
// choice.
struct Bid {
  double cost = 0;
  std::vector<int> cards;
  // The parts of `cost`, where the policy has them.
  double leftovers = 0;
  double balance = 0;
  double links = 0;
};

class Policy {
 public:
  virtual ~Policy() = default;
  // What a node is worth to it as it stands. The Placer keeps that until the node changes.
  [[nodiscard]] virtual double standing(const Node& /*node*/) const { return 0; }
  // The job fits the node. `bid` is reused from node to node, so that a decision allocates nothing.
  virtual void bid(const Node& node, double standing, const Shape& shape, Bid& bid) const = 0;
};

std::unique_ptr<Policy> residual_policy(const Mix& mix);
std::unique_ptr<Policy> best_fit_policy(const std::vector<Node>& nodes);
std::unique_ptr<Policy> first_fit_policy();
std::unique_ptr<Policy> fgd_policy(const Mix& mix);

}  // namespace gpuswap::place
