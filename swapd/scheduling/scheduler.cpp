#include "swapd/scheduling/scheduler.hpp"

#include <algorithm>

#include "swapd/policy/capacity.hpp"

namespace gpuswap {

Instant Scheduler::run(Instant now) {
  const bool anyone_waits = prepare(now);
  Instant next = stores_.advance(now);
  snapshots_.read_machine_memory(now);

  const Bytes host_used = stores_.used();
  policy::NodeState state = snapshots_.snapshot(now);
  next = std::min(next, fair_share_.update(state, now));
  const policy::Plan plan =
      condition_.observing ? policy::plan_to_observe(state) : policy::make_plan(state, now);
  if (!condition_.admit_from)
    disk_.keep_secured(condition_.observing ? 0_B : policy::disk_needed(state), now);
  if (now < disk_.backoff_until()) next = std::min(next, disk_.backoff_until());
  for (GpuIndex gpu = 0; gpu < gpus_.size(); ++gpu)
    gpus_[gpu].has_room_for_fingerprints = policy::has_room_for_fingerprints(state, gpu);
  for (const policy::Decision& decision : plan.decisions) {
    for (const GpuIndex gpu : decision.wants_overflow) overflow_.want(gpu, now);
  }
  next = std::min({next, carry_out(plan, anyone_waits, now), overflow_.start_tests(state, now)});
  count_overflow();
  const bool overflow_has_left_room = state.host_short && stores_.used() < host_used;
  if (overflow_has_left_room || next <= now) return now;
  return std::max(next, now + fast_grants_.plan_interval());
}

bool Scheduler::prepare(Instant now) {
  const std::chrono::minutes clock_time = time_of_week(wall_now());
  condition_.observing = settings_.observe_only && sessions_.all_resident();
  for (auto& [id, session] : sessions_) {
    orders_.watch_progress(session, now);
    set_priorities(session, clock_time);
  }
  const bool anyone_waits = fast_grants_.review(now);
  for (GpuIndex gpu = 0; gpu < gpus_.size(); ++gpu) {
    if (anyone_waits || gpus_[gpu].expects_return()) gpu_accounts_.measure(gpu, now);
  }
  reclaims_.finish_reclamations(false, now);
  count_overflow();
  disk_service_.count_inherited_disk();
  return anyone_waits;
}

Instant Scheduler::carry_out(const policy::Plan& plan, bool anyone_waits, Instant now) {
  Instant next = plan.revisit;
  auto decision = plan.decisions.begin();
  for (auto& [id, session] : sessions_) session.guaranteed = (decision++)->guaranteed;
  decision = plan.decisions.begin();
  for (auto& [id, session] : sessions_) {
    if (anyone_waits || decision->action == Action::evict || decision->pause != policy::Pause::none)
      session.granted_until.reset();
    next = std::min(next, session.granted_until ? *session.granted_until
                                                : orders_.give_order(session, *decision,
                                                                     {plan.keep_buffers, anyone_waits}, now));
    if (!anyone_waits) buffers_.offer_pages(session);
    // Nothing tells us when the machine's other programs need what was prepared.
    if (!session.order.prepare.empty()) next = std::min(next, now + MachineMemoryReader::interval);
    // The plan was made for the standing that it had before.
    if (session.halting() && decision->pause != session.pause) next = now;
    session.set_pause(decision->pause, now);
    if (!std::exchange(session.leaving_overflow, decision->leaves_overflow) && decision->leaves_overflow)
      policy::start_turn(session.turn, session.turn.swap_time, now);
    waits_.keep_time(session, *decision, now);
    next = std::min({next, waits_.watch_wait(session, *decision, now), orders_.watch_progress(session, now)});
    ++decision;
  }
  return next;
}

// Unless an admin has allowed more, a session can only lower its priority against other tenants.
void Scheduler::set_priorities(Session& session, std::chrono::minutes clock_time) const {
  const auto up_to = [&](Priority usual) {
    return quotas_.priority(session.tenant, session.asked_priority,
                            settings_.highest_priority.value_or(Schedule(usual)), clock_time);
  };
  session.turn.priority = up_to(Priority::normal);
  session.turn.own_priority = up_to(Priority::high);
}

void Scheduler::count_overflow() {
  Bytes committed;
  for (const auto& [id, session] : sessions_) {
    for (GpuIndex gpu = 0; gpu < gpus_.size(); ++gpu) {
      if (session.gpus[gpu].overflow_committed().positive())
        committed += gpu_accounts_.holding(session, gpu).overflow_committed;
    }
  }
  stores_.set_overflow(committed);
}

}  // namespace gpuswap
