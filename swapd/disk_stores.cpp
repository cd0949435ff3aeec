#include "swapd/disk_stores.hpp"

#include "common/log.hpp"
#include "common/text.hpp"

namespace gpuswap {
namespace {

// It doubles for as long as the failures go on.
constexpr Duration first_disk_rest = 250ms;
constexpr Duration longest_disk_rest = 10s;

}  // namespace

policy::DiskState DiskStores::state(Instant now) const {
  const Bytes limit = now < rest_until_ && even_secured_fails_ ? 0_B : securable(now);
  return {used(), at_least_zero(limit - used()), secured()};
}

Bytes DiskStores::stored(SessionId session) const {
  const auto store = stores_.find(session);
  return store != stores_.end() ? store->second.total : 0_B;
}

bool DiskStores::owes(SessionId session) const {
  const auto store = stores_.find(session);
  return store != stores_.end() && store->second.writing > 0;
}

void DiskStores::note_failure(const Error& error, bool even_secured) {
  const std::string problem = error.within(folder_->path()).message;
  if (std::exchange(problem_, problem) != problem)
    log::warn("the disk has failed, and memory stays where it is: " + problem);
  even_secured_fails_ = even_secured || (even_secured_fails_ && Clock::now() < rest_until_);
  if (Clock::now() >= rest_until_) rest_ = std::clamp(rest_ * 2, first_disk_rest, longest_disk_rest);
  rest_until_ = Clock::now() + rest_;
}

Result<void> DiskStores::spill(SessionId session, std::shared_ptr<const Fd> store, const Extents& buffer,
                               Bytes most, OnSpilled on_spilled) {
  const Bytes size = total_of(buffer);
  if (size > state(Clock::now()).free) return Error{"the disk has no room"};
  if (stored(session) + size > most)
    return Error{cat("the session's spill file would be larger than the ", most, " that it has allocated")};
  Store& ours = stores_[session];
  if (ours.number == 0) ours.number = ++last_number_;
  const Extent extent{ours.end, size};
  ours.end += size.size();
  ours.total += size;
  ++ours.writing;
  used_ += size;

  const auto spilled = std::make_shared<Spilled>(Spilled{ours.number, extent.offset});
  const auto write = [folder = folder_, file = ours.file, store = std::move(store), buffer, spilled,
                      ballast = at_least_zero(aim_ - used())]() -> Result<void> {
    GPUSWAP_TRY(folder->set_ballast(std::min(ballast, folder->ballast())));
    auto checksums = folder->write(*file, spilled->offset, *store, buffer);
    GPUSWAP_TRY(checksums);
    spilled->checksums = std::move(*checksums);
    return {};
  };
  const auto written = [this, session, extent, spilled, was_secured = used() <= target_,
                        on_spilled = std::move(on_spilled)](const Result<void>& outcome) {
    if (!outcome) note_failure(outcome.error(), was_secured);
    if (outcome && Clock::now() >= rest_until_) {
      problem_.clear();
      rest_ = {};
    }
    const auto found = stores_.find(session);
    if (found == stores_.end()) return;
    --found->second.writing;
    if (outcome) {
      found->second.extents.emplace(extent.offset, extent.bytes);
      return on_spilled(*spilled, found->second.file->for_reading.get());
    }
    release(session, extent);
    on_spilled(outcome.error(), -1);
  };
  server_.offload(Server::Queue::disk, write, written);
  return {};
}

void DiskStores::drop(SessionId session, const DropSpill& request) {
  const auto store = stores_.find(session);
  if (store == stores_.end() || store->second.number != request.file) return;
  if (const auto extent = store->second.extents.extract(request.offset))
    release(session, {request.offset, extent.mapped()});
}

void DiskStores::release(SessionId session, Extent extent) {
  Store& store = stores_.at(session);
  store.total -= extent.bytes;
  used_ -= extent.bytes;
  if (!store.total.positive()) return close(session);
  free_and_refill([file = store.file, extent] { SpillFolder::punch(*file, extent); }, aim_, nullptr);
}

void DiskStores::close(SessionId session) {
  const auto store = stores_.extract(session);
  if (!store) return;
  used_ -= store.mapped().total;
  free_and_refill([file = store.mapped().file] { *file = {}; }, aim_, nullptr);
}

void DiskStores::free_and_refill(std::function<void()> work, Bytes target, std::function<void(bool)> then) {
  const Bytes wanted = at_least_zero(target - used());
  const auto missing = std::make_shared<Bytes>();
  const auto refill = [folder = folder_, work = std::move(work), wanted, missing] {
    if (work) work();
    auto outcome = folder->set_ballast(wanted);
    *missing = wanted - folder->ballast();
    return outcome;
  };
  server_.offload(Server::Queue::disk, refill,
                  [this, target, missing, then = std::move(then)](const Result<void>& outcome) {
                    if (!outcome) {
                      note_failure(outcome.error(), false);
                      aim_ = target_ = std::min(target_, target - *missing);
                    }
                    if (then) then(static_cast<bool>(outcome));
                  });
}

void DiskStores::secure(Bytes bytes, std::function<void()> then) {
  ++securing_;
  aim_ = std::max(aim_, bytes);
  free_and_refill(nullptr, aim_, [this, bytes, then = std::move(then)](bool secured) {
    --securing_;
    if (secured) aim_ = std::max(aim_, target_ = std::max(target_, bytes));
    if (then) then();
  });
}

void DiskStores::keep_secured(Bytes bytes, Instant now) {
  bytes = std::min(bytes, budget_);
  if (securing_ > 0 || bytes == target_) return;
  if (bytes > target_) return now >= rest_until_ ? secure(bytes, nullptr) : void();
  aim_ = target_ = bytes;
  free_and_refill(nullptr, aim_, nullptr);
}

}  // namespace gpuswap
