// Grants an allocation with its admission, where the card holds everybody. That concerns no other session,
// so it needs no plan, which costs time for every session that there is.
#pragma once

#include "quota/ledger.hpp"
#include "swapd/requests/reclaim_service.hpp"
#include "swapd/scheduling/order_sender.hpp"
#include "swapd/state/gpu_accounts.hpp"
#include "swapd/state/gpus.hpp"
#include "swapd/state/node_condition.hpp"
#include "swapd/state/reservations.hpp"
#include "swapd/state/session_table.hpp"

namespace gpuswap {

class FastGrants {
 public:
  FastGrants(const NodeCondition& condition, const std::vector<Gpu>& gpus, SessionTable& sessions,
             const Reservations& reservations, const Ledger& ledger, GpuAccounts& gpu_accounts,
             const ReclaimService& reclaims, OrderSender& orders)
      : condition_(condition),
        gpus_(gpus),
        sessions_(sessions),
        reservations_(reservations),
        ledger_(ledger),
        gpu_accounts_(gpu_accounts),
        reclaims_(reclaims),
        orders_(orders) {}

  bool may_grant(const Session& session, GpuIndex gpu, const Allocate& request, Instant now);
  // For an allocation that may be granted, and has been charged.
  void grant(Session& session, GpuIndex gpu, Instant now);
  void note_report(const Session& session, Instant now);
  // Before a plan: ends the grants that no longer stand. Returns whether anybody waits without one.
  bool review(Instant now);
  // A plan holds up every grant. While nobody waits, the reports and timers of this long share one plan.
  [[nodiscard]] Duration plan_interval() const;
  // Until when the next plan can wait after the message in hand, if it can.
  std::optional<Instant> take_plan_delay() { return std::exchange(plan_may_wait_until_, std::nullopt); }

 private:
  [[nodiscard]] bool has_its_grant(const Session& session, Instant now) const;

  const NodeCondition& condition_;
  const std::vector<Gpu>& gpus_;
  SessionTable& sessions_;
  const Reservations& reservations_;
  const Ledger& ledger_;
  GpuAccounts& gpu_accounts_;
  const ReclaimService& reclaims_;
  OrderSender& orders_;
  bool anyone_waits_ = false;  // as of the last plan
  std::optional<Instant> plan_may_wait_until_;
};

}  // namespace gpuswap
