// Launches, and asking HIP what their kernels take.
#include "interposer/hip/handlers.hpp"
#include "interposer/hip/process.hpp"

namespace gpuswap::shim::hip {
namespace {

std::uint64_t low_half(Word word) { return word & 0xffff'ffffU; }

void describe_device(const Runtime& runtime, KernelSeen& seen) {
  Device device = 0;
  runtime.get_device(&device);
  const auto has = [&](DeviceAttribute which) -> std::uint64_t {
    int value = 0;
    return runtime.device_attribute != nullptr &&
                   runtime.check("", runtime.device_attribute(&value, which, device))
               ? value
               : 0;
  };
  seen.architecture = {.vendor = Vendor::amd,
                       .major = has(DeviceAttribute::major),
                       .minor = has(DeviceAttribute::minor),
                       .multiprocessors = has(DeviceAttribute::units),
                       .warp = has(DeviceAttribute::wave),
                       .threads = has(DeviceAttribute::threads),
                       .shared_bytes = has(DeviceAttribute::shared_bytes),
                       .shared_bytes_per_block = has(DeviceAttribute::shared_bytes)};
  seen.sharing.mode = SharingMode::queues;
}

void describe_stub(const LaunchShape& shape, KernelSeen& seen) {
  const Runtime& runtime = *Runtime::loaded();
  describe_device(runtime, seen);
  StubAttributes found;
  if (!seen.kernel || runtime.stub_attributes == nullptr ||
      !runtime.check("", runtime.stub_attributes(&found, shape.function)))
    return seen.kernel.reset();
  seen.kernel->registers = found.registers;
  seen.kernel->static_shared_bytes = found.shared_bytes;
  if (const char* name = runtime.stub_name != nullptr ? runtime.stub_name(shape.function, 0) : nullptr)
    seen.kernel->name = name;
}

void describe_handle(const LaunchShape& shape, KernelSeen& seen) {
  const Runtime& runtime = *Runtime::loaded();
  describe_device(runtime, seen);
  const auto ask = [&](int which, std::uint64_t& into) {
    int value = 0;
    const bool told = runtime.function_attribute != nullptr &&
                      runtime.check("", runtime.function_attribute(&value, which, shape.function));
    into = value;
    return told;
  };
  if (!seen.kernel || !ask(function_registers, seen.kernel->registers) ||
      !ask(function_shared_bytes, seen.kernel->static_shared_bytes))
    return seen.kernel.reset();
  if (const char* name = runtime.function_name != nullptr ? runtime.function_name(shape.function) : nullptr)
    seen.kernel->name = name;
}

// A dim3 takes two registers.
LaunchShape shape_by_stub(const Words::Arguments& words, bool cooperative) {
  return {words[0],    {low_half(words[3]), words[3] >> 32, low_half(words[4])},   low_half(words[6]),
          cooperative, low_half(words[1]) * (words[1] >> 32) * low_half(words[2]), words[7]};
}

LaunchShape shape_by_handle(const Words::Arguments& words, bool cooperative, bool in_threads) {
  LaunchShape shape{words[0], {}, low_half(words[7]), cooperative, 1, words[8]};
  for (std::size_t axis = 0; axis < 3; ++axis) {
    const std::uint64_t side = shape.block.at(axis) = low_half(words.at(4 + axis));
    const std::uint64_t grid = low_half(words.at(1 + axis));
    shape.blocks *= in_threads && side > 0 ? (grid + side - 1) / side : grid;
  }
  return shape;
}

template <class ShapeOf>
Code launch_and_profile(const Words& next, Profiler::Describe describe, ShapeOf shape_of) {
  const Code result = calls::launch(Call(next));
  Process* process =
      profiling.load(std::memory_order_relaxed) && result == success ? Process::running() : nullptr;
  if (process != nullptr) process->profiler.note(process->session, shape_of(), describe);
  return result;
}

}  // namespace

Code handle::launch(const Words& next) {
  return launch_and_profile(next, describe_handle, [] { return LaunchShape(); });
}

Code handle::launch_stub(const Words& next) {
  return launch_and_profile(next, describe_stub, [&] { return shape_by_stub(next.arguments, false); });
}

Code handle::launch_stub_together(const Words& next) {
  return launch_and_profile(next, describe_stub, [&] { return shape_by_stub(next.arguments, true); });
}

Code handle::launch_function(const Words& next) {
  return launch_and_profile(next, describe_handle,
                            [&] { return shape_by_handle(next.arguments, false, false); });
}

Code handle::launch_together(const Words& next) {
  return launch_and_profile(next, describe_handle,
                            [&] { return shape_by_handle(next.arguments, true, false); });
}

Code handle::launch_threads(const Words& next) {
  return launch_and_profile(next, describe_handle,
                            [&] { return shape_by_handle(next.arguments, false, true); });
}

}  // namespace gpuswap::shim::hip
