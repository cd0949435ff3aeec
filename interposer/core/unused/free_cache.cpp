#include "interposer/core/unused/free_cache.hpp"

namespace gpuswap::shim {
namespace {

// Extensions sometimes free a temporary just before the launch that reads it. So an answer counts only if the
// program has been still for a while before it, and stays so for a moment after.
constexpr Duration still_before = 250ms;
constexpr Duration still_after = 50ms;
// Less than the daemon takes to find a session unresponsive.
constexpr Duration max_wait = 700ms;
// A reading holds the GIL, so it gets at most one part in this many of the program's time.
constexpr int reading_slowdown = 50;

}  // namespace

void FreeCache::set_wanted(bool wanted) {
  wanted_ = wanted;
  pools_epoch_.reset();
}

Instant FreeCache::follow_reading(bool idle, Instant now) {
  if (auto answer = torch_.take_answer()) {
    reading_->answer = std::move(answer);
    reading_->answered = now;
    next_reading_ = now + std::min<Duration>((now - reading_->began) * reading_slowdown, 1min);
  }
  reading_->disturbed = reading_->disturbed || !idle || !gate_.nobody_passed_since(reading_->epoch);
  if (!reading_->answer) return never;
  if (reading_->disturbed) {
    reading_.reset();
    return now;
  }
  if (now < reading_->answered + still_after) return reading_->answered + still_after;
  of_torch_ = locate(*reading_->answer);
  torch_epoch_ = reading_->epoch;
  reading_.reset();
  return now;
}

// The epoch is read first, and whoever passes the gate after that moves it.
Instant FreeCache::step(bool anyone_waits, Instant now) {
  const std::uint64_t epoch = gate_.epoch();
  const bool idle = !anyone_waits && !activity_.busy() && !gate_.touched();
  const bool lacking = wanted_ && idle && torch_epoch_ != epoch && torch_.has_started();
  if (!lacking) {
    expected_by_.reset();
  } else if (!expected_by_) {
    expected_by_ = now + max_wait;
  }
  if (reading_) return follow_reading(idle, now);
  if (!lacking) return never;
  const Instant due = std::max(activity_.last_busy() + still_before, next_reading_);
  if (now < due) return due;
  reading_ = {epoch, now};
  torch_.request();
  return never;
}

// Memory that is mapped twice may be free at one address and in use at the other.
ExtentSet FreeCache::locate(const Extents& ranges) const {
  ExtentSet located;
  for (const Extent& range : ranges) {
    for (Bytes done; done < range.bytes;) {
      const auto [chunk, offset] = table_.locate(range.offset + done.size());
      if (chunk == nullptr) break;
      const Bytes part = std::min(range.bytes - done, chunk->size - offset);
      if (chunk->region->aliases.size() <= 1) located.add({{chunk->address + offset.size(), part}});
      done += part;
    }
  }
  return located;
}

ExtentSet FreeCache::kept_by_pools() const {
  ExtentSet kept(heap_.gaps_in_pools());
  for (const Withdrawn withdrawn : pools_.all_kept()) {
    if (const Allocation* freed = heap_.find_withdrawn(withdrawn))
      kept.add({{freed->address, Heap::footprint(freed->size)}});
  }
  return kept;
}

// Another process writes to shared memory without passing our gate.
Extents FreeCache::in(const Chunk& chunk, std::uint64_t epoch) {
  if (!wanted_ || chunk.ever_shared()) return {};
  if (std::exchange(pools_epoch_, epoch) != epoch) of_pools_ = kept_by_pools();
  const Extents whole{{chunk.address, chunk.size}};
  ExtentSet found(of_pools_.inside(whole));
  if (torch_epoch_ == epoch) found.add(of_torch_.inside(whole));
  Extents ranges = found.list();
  for (Extent& range : ranges) range.offset -= chunk.address;
  return ranges;
}

}  // namespace gpuswap::shim
