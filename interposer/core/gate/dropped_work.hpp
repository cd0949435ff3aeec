// What each thread has yet to be told of work that was dropped at the gate.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>

namespace gpuswap::shim {

// Many programs never check a launch. So a dropped call marks its stream, and a thread's later work there and
// its checks for completion fail until a synchronising call has reported the drop to that thread.
//
// Once a thread that has been told submits to the stream again, the program is taken to have dealt with it.
// The stream then takes every thread's work, since a worker that never synchronises, such as PyTorch's
// autograd thread, would otherwise fail for ever. Threads whose own calls were dropped still fail their
// checks until they are told.
class DroppedWork {
 public:
  using ThreadId = std::uint64_t;
  using EventId = std::uintptr_t;

  // The default one stands for the legacy stream or for one that is not known, and depends on all others.
  struct StreamId {
    std::uintptr_t handle = 0;
    ThreadId owner = 0;  // of a per-thread default stream

    auto operator<=>(const StreamId&) const = default;
  };

  struct Refusal {
    int code = 0;
    bool first = false;  // that this thread has had for this drop
  };
  using Verdict = std::optional<Refusal>;

  void drop(ThreadId thread, StreamId stream, int code);

  // Work that is refused counts as dropped.
  Verdict submit(ThreadId thread, StreamId stream);

  // These pass a mark on, and never fail: PyTorch makes them in destructors, where an error ends the process.
  void record_event(ThreadId thread, StreamId stream, EventId event);
  void wait_for_event(ThreadId thread, StreamId stream, EventId event);

  // Checks for completion. One that synchronises is a report, and a query is not.
  Verdict check_stream(ThreadId thread, StreamId stream, bool synchronises);
  Verdict check_event(ThreadId thread, EventId event, bool synchronises);

  // Its handle may be given to a new stream.
  void stream_destroyed(StreamId stream);

  void clear() { marks_.clear(); }
  [[nodiscard]] bool empty() const { return marks_.empty(); }

 private:
  struct Mark {
    int code = 0;
    bool blocks_work = true;
    std::set<ThreadId> owed;  // their own calls were dropped, and they have not been told
    std::set<ThreadId> told;
    std::set<ThreadId> refused;
    std::set<EventId> events;  // that were last recorded behind the dropped work

    [[nodiscard]] bool concerns(ThreadId thread) const {
      return owed.contains(thread) || (blocks_work && !told.contains(thread));
    }
    Refusal refuse(ThreadId thread) { return {code, refused.insert(thread).second}; }
  };

  template <class Applies>
  Verdict check(ThreadId thread, bool synchronises, const Applies& applies);
  void forget_settled();

  std::map<StreamId, Mark> marks_;
};

}  // namespace gpuswap::shim
