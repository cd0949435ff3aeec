// Which host buffers are made ready before anybody waits for them, and who may keep pages registered that
// are not their own. It decides only.
#pragma once

#include "swapd/policy/plan.hpp"

namespace gpuswap::policy {

// Sets each decision's `cache_limit` and `prepare`, from what the plan has left of the host budget.
void add_host_buffers(const NodeState& node, Plan& plan);

}  // namespace gpuswap::policy
