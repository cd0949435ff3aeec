#include "swapd/scheduling/fast_grants.hpp"

#include <algorithm>

#include "swapd/policy/capacity.hpp"

namespace gpuswap {
namespace {

constexpr Duration grant_stands = 50ms;
constexpr Duration interval_per_session = 250us;  // about a hundred times what a plan costs
constexpr Duration measurement_stands = 200ms;

bool is_untroubled(const Session& session) {
  const Report& report = session.report;
  return session.turn.fully_resident && !session.off_card().positive() &&
         !session.sum(&Slice::overflow).positive() && !report.starved && !report.released &&
         report.obstacle.empty() && report.share_keys.empty();
}

bool only_grows(const Order& order) {
  return order.action != Action::evict && order.overflow.empty() && !order.paused && !order.write_back &&
         !order.host_limit && !order.release_context;
}

}  // namespace

// It leaves a chunk and the headroom spare, for what unmanaged programs have taken since the measurement.
bool FastGrants::may_grant(const Session& session, GpuIndex gpu, const Allocate& request, Instant now) {
  if (request.foreign || condition_.observing || anyone_waits_ || !reservations_.empty() ||
      !is_untroubled(session) || !only_grows(session.order) ||
      (session.report.waiting_for_memory && !session.granted_until) || session.suspended ||
      reclaims_.reclamation_of(session.id) != nullptr)
    return false;
  if (now >= gpus_[gpu].measured_at() + measurement_stands || request.bytes > gpus_[gpu].state.chunk)
    gpu_accounts_.measure(gpu, now);
  Bytes spare = policy::room(gpus_[gpu].state) - gpus_[gpu].state.chunk;
  for (const auto& [id, each] : sessions_)
    spare -= std::max(ledger_.allocated(id, gpu), each.gpus[gpu].committed() + each.gpus[gpu].unswappable());
  return request.bytes <= spare && ledger_.check(session.id, gpu, request.bytes);
}

void FastGrants::grant(Session& session, GpuIndex gpu, Instant now) {
  policy::Decision decision{Action::fill};
  for (GpuIndex index = 0; index < gpus_.size(); ++index) {
    const policy::Holding held = gpu_accounts_.holding(session, index);
    decision.limits.push_back(index == gpu ? held.allocated : std::min(held.allocated, held.committed));
    const auto prepared = std::ranges::find(session.order.prepare, gpus_[index].device.uuid, &GpuBytes::gpu);
    decision.prepare.push_back(prepared == session.order.prepare.end() ? std::nullopt
                                                                       : std::optional(prepared->bytes));
  }
  decision.cache_limit = session.order.cache_limit;
  orders_.give_order(session, decision, {.keep_buffers = session.order.keep_buffers}, now);
  session.granted_until = now + grant_stands;
  plan_may_wait_until_ = session.granted_until;
}

void FastGrants::note_report(const Session& session, Instant now) {
  if (has_its_grant(session, now) && !session.waiting_since) {
    plan_may_wait_until_ = session.granted_until;
  } else if (!anyone_waits_ && !session.report.waiting_for_memory && is_untroubled(session) &&
             only_grows(session.order)) {
    plan_may_wait_until_ = now + plan_interval();
  }
}

Duration FastGrants::plan_interval() const {
  return anyone_waits_ ? Duration() : std::min(grant_stands, interval_per_session * std::ssize(sessions_));
}

bool FastGrants::review(Instant now) {
  anyone_waits_ = !reservations_.empty();
  for (auto& [id, session] : sessions_) {
    if (!has_its_grant(session, now)) session.granted_until.reset();
    anyone_waits_ =
        anyone_waits_ || (session.waits_for_memory() && !session.granted_until) || session.prefetching;
  }
  return anyone_waits_;
}

// Whether all that it waits for is covered by such a grant.
bool FastGrants::has_its_grant(const Session& session, Instant now) const {
  if (now >= session.granted_until.value_or(Instant::min()) || !is_untroubled(session)) return false;
  for (GpuIndex gpu = 0; gpu < gpus_.size(); ++gpu) {
    if (gpu_accounts_.holding(session, gpu).allocated > session.gpus[gpu].limit) return false;
  }
  return true;
}

}  // namespace gpuswap
