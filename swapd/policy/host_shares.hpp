// A tenant's share of the host budget. It limits what they put on the host by their own doing. It never keeps
// them from being evicted for somebody else, or a full share would be a way to hold the card.
#pragma once

#include "swapd/policy/plan.hpp"

namespace gpuswap::policy {

// Whether the session's tenant may have `bytes` more on `gpu`: what the cards could not hold of theirs, if
// they had them to themselves, must fit the share or be on disk.
Result<void> admit_within_share(const NodeState& node, const SessionState& session, std::size_t gpu,
                                Bytes bytes);

// What will be left of it when the plan's evictions are done, which may be less than nothing.
Bytes share_left(const NodeState& node, const Plan& plan, const SessionState& session);

// What is left of it beside all the buffers that they have now, spare ones too.
Bytes share_unstored(const NodeState& node, const SessionState& session);

}  // namespace gpuswap::policy
