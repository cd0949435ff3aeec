// Calls that enqueue work, and those that choose the device that it goes to.
#include "interposer/hip/handlers.hpp"
#include "interposer/hip/process.hpp"

namespace gpuswap::shim::hip {

Code handle::gate(const Words& next) { return calls::gate(Call(next)); }

// A copy that has no stream returns when it is done, and so counts as synchronising.
Code handle::copy(const Words& next) {
  const Code dropped = report_dropped(Stream{});
  return dropped != success ? dropped : gate(next);
}

Code handle::copy_now(const Words& next, void* to, Address from, std::size_t size) {
  const Code dropped = report_dropped(Stream{});
  return dropped != success ? dropped : copy_to_host_in_stream(next, to, from, size, Stream{});
}

// The runtime goes by the pointers, whatever kind the program says that it is.
Code handle::copy_in_stream(const Words& next, void* to, Address from, std::size_t size, int /*kind*/,
                            Stream stream) {
  return copy_to_host_in_stream(next, to, from, size, stream);
}

Code handle::copy_to_host_in_stream(const Words& next, void* to, Address from, std::size_t size,
                                    Stream stream) {
  return copy_or_read_store(
      next, [&] { return gate(next); }, to, from, size, stream);
}

Code handle::begin_capture_here(Call call, Stream stream) {
  const Code used = use_current_device();
  return used != success ? used : begin_capture(call, stream);
}

Code handle::with_room_here(Call call) {
  const Code used = use_current_device();
  return used != success ? used : with_room(call);
}

Code handle::select_device(Call call) {
  forget_current_device();
  return init(call);
}

Code handle::reset_device(Call call) {
  auto* process = static_cast<HipProcess*>(Process::running());
  return process != nullptr ? process->reset(call) : call();
}

Code handle::enable_peer(Call call, Device peer) {
  const Code used = use_current_device();
  return used != success ? used : enable_peer_by(call, [peer] { return peer; });
}

}  // namespace gpuswap::shim::hip
