// Every session's spill file, and the disk budget that they share.
#pragma once

#include <map>

#include "swapd/policy/state.hpp"
#include "swapd/server.hpp"
#include "swapd/spill_folder.hpp"

namespace gpuswap {

// A file is only added to and punched, so no write that is late can land on live data. A daemon never
// takes over another's files: their sessions go on reading them, and it only counts what they hold.
class DiskStores {
 public:
  // The descriptor is for reading, and stays ours.
  using OnSpilled = std::function<void(const Result<Spilled>&, int)>;

  // `folder` is null if the budget is 0.
  DiskStores(Server& server, std::shared_ptr<SpillFolder> folder, Bytes budget)
      : server_(server), folder_(std::move(folder)), budget_(budget) {}

  // What the session has in its file may add up to `most`.
  Result<void> spill(SessionId session, std::shared_ptr<const Fd> store, const Extents& buffer, Bytes most,
                     OnSpilled on_spilled);
  void drop(SessionId session, const DropSpill& request);
  // Only closes our descriptors, since a shim that is still alive goes on reading.
  void close(SessionId session);
  void set_inherited(Bytes bytes) { inherited_ = bytes; }

  // Has at least that much allocated on the disk, used or not, and then calls `then`, even after a failure.
  void secure(Bytes bytes, std::function<void()> then);
  // The same, and lets go of what is allocated beyond it.
  void keep_secured(Bytes bytes, Instant now);
  [[nodiscard]] Bytes securable(Instant now) const {
    return now < rest_until_ ? secured() : std::max(budget_, used());
  }

  [[nodiscard]] policy::DiskState state(Instant now) const;
  [[nodiscard]] DiskStatus status() const {
    return {budget_, used(), secured(), problem_, folder_ ? folder_->path() : ""};
  }
  // Until when a failure keeps it from being tried again.
  [[nodiscard]] Instant rests_until() const { return rest_until_; }
  [[nodiscard]] Bytes stored(SessionId session) const;
  [[nodiscard]] bool owes(SessionId session) const;

 private:
  struct Store {
    std::uint64_t number = 0;
    std::shared_ptr<SpillFile> file = std::make_shared<SpillFile>();
    std::map<std::uint64_t, Bytes> extents;  // by offset, once they are written
    Bytes total;                             // with those being written
    std::uint64_t end = 0;
    std::size_t writing = 0;
  };

  [[nodiscard]] Bytes used() const { return used_ + inherited_; }
  [[nodiscard]] Bytes secured() const { return std::max(target_, used()); }
  void release(SessionId session, Extent extent);
  // Runs `work`, and then makes the ballast up to `target`.
  void free_and_refill(std::function<void()> work, Bytes target, std::function<void(bool)> then);
  void note_failure(const Error& error, bool even_secured);

  Server& server_;
  const std::shared_ptr<SpillFolder> folder_;
  const Bytes budget_;
  Bytes used_;
  Bytes inherited_;
  Bytes target_;  // used, or held by the ballast
  Bytes aim_;     // the highest that `target_` will be when the work in hand is done
  int securing_ = 0;
  std::map<SessionId, Store> stores_;
  std::uint64_t last_number_ = 0;
  std::string problem_;
  Instant rest_until_;
  Duration rest_{};
  bool even_secured_fails_ = false;
};

}  // namespace gpuswap
