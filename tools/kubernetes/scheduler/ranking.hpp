// Which nodes can take a pod, and how well, by what is really in use on them. It decides only.
#pragma once

#include <map>

#include "scheduler/place/cluster.hpp"
#include "tools/kubernetes/node_report.hpp"

namespace gpuswap::kubernetes {

struct PodNeeds {
  place::Amounts amounts{};
  std::int64_t units = 0;       // of gpuswap.io/memory
  std::optional<double> share;  // of a GPU's time, if the pod says
  auto operator<=>(const PodNeeds&) const = default;
};

struct NodeState {
  place::Amounts capacity{};
  int linked = 0;
  NodeReport report;
  place::Amounts requested{};       // by all its pods
  std::vector<PodNeeds> newcomers;  // too young to show in the report
};

// Why the node cannot take the pod, or "". A full card is no reason, since its memory can be swapped.
std::string objection(const NodeState& node, const PodNeeds& pod);

// From 0 to 10, for each node. Those where the pod would have to take turns get 3 at most.
std::vector<int> scores(const std::vector<NodeState>& nodes, const PodNeeds& pod,
                        const std::map<PodNeeds, int>& others);

}  // namespace gpuswap::kubernetes
