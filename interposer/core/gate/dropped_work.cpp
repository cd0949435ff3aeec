#include "interposer/core/gate/dropped_work.hpp"

namespace gpuswap::shim {
namespace {

bool are_ordered(DroppedWork::StreamId one, DroppedWork::StreamId other) {
  return one == other || one.handle == 0 || other.handle == 0;
}

}  // namespace

void DroppedWork::drop(ThreadId thread, StreamId stream, int code) {
  Mark& mark = marks_[stream];
  mark.code = code;
  mark.blocks_work = true;
  mark.owed.insert(thread);
  mark.told.clear();
  mark.refused.clear();
}

DroppedWork::Verdict DroppedWork::submit(ThreadId thread, StreamId stream) {
  for (auto& [marked, mark] : marks_) {
    if (!are_ordered(marked, stream) || !mark.blocks_work || mark.told.contains(thread)) continue;
    const Refusal refusal = mark.refuse(thread);
    mark.owed.insert(thread);
    // The stream that this call was for now lacks work too.
    if (marked.handle != 0 && marked != stream) {
      drop(thread, stream, refusal.code);
      marks_[stream].refused.insert(thread);
    }
    return refusal;
  }
  for (auto& [marked, mark] : marks_) {
    if (are_ordered(marked, stream)) mark.blocks_work = false;
  }
  forget_settled();
  return std::nullopt;
}

void DroppedWork::record_event(ThreadId thread, StreamId stream, EventId event) {
  for (auto& [marked, mark] : marks_) {
    if (are_ordered(marked, stream) && mark.concerns(thread)) {
      mark.events.insert(event);
    } else {
      mark.events.erase(event);
    }
  }
  forget_settled();
}

void DroppedWork::wait_for_event(ThreadId thread, StreamId stream, EventId event) {
  for (const auto& [marked, mark] : marks_) {
    if (marked == stream || !mark.blocks_work || !mark.concerns(thread) || !mark.events.contains(event))
      continue;
    drop(thread, stream, mark.code);
    return;
  }
}

DroppedWork::Verdict DroppedWork::check_stream(ThreadId thread, StreamId stream, bool synchronises) {
  return check(thread, synchronises, [&](StreamId marked, const Mark& mark) {
    return are_ordered(marked, stream) && mark.concerns(thread);
  });
}

// A dropped graph or launch may have been about to record any event, so its thread can trust none.
DroppedWork::Verdict DroppedWork::check_event(ThreadId thread, EventId event, bool synchronises) {
  return check(thread, synchronises, [&](StreamId /*marked*/, const Mark& mark) {
    return mark.events.contains(event) || (mark.blocks_work && mark.owed.contains(thread));
  });
}

template <class Applies>
DroppedWork::Verdict DroppedWork::check(ThreadId thread, bool synchronises, const Applies& applies) {
  Verdict verdict;
  for (auto& [marked, mark] : marks_) {
    if (mark.told.contains(thread) || !applies(marked, mark)) continue;
    const Refusal refusal = mark.refuse(thread);
    if (!verdict) verdict = refusal;
    if (!synchronises) continue;
    mark.owed.erase(thread);
    mark.told.insert(thread);
  }
  forget_settled();
  return verdict;
}

void DroppedWork::stream_destroyed(StreamId stream) {
  if (const auto mark = marks_.find(stream); mark != marks_.end()) mark->second.blocks_work = false;
  forget_settled();
}

void DroppedWork::forget_settled() {
  std::erase_if(marks_, [](const auto& entry) {
    const Mark& mark = entry.second;
    return !mark.blocks_work && mark.owed.empty() && mark.events.empty();
  });
}

}  // namespace gpuswap::shim
