// The PTX interpreter as the emulated driver sees it: parse a module, look up a kernel, run a grid.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace emu::ptx {

// What becomes of one kind of access. One that goes wrong gives no sign of it.
enum class Support : std::uint8_t { works, faults, goes_wrong };

// A run of device addresses that is contiguous in host memory. An empty window means "not mapped".
struct Window {
  std::uint64_t address = 0;
  std::uint64_t size = 0;
  std::byte* host = nullptr;  // Where `address` is. The two are congruent modulo 16.
  bool writable = false;
  std::shared_ptr<const void> backing;   // While this is held, `host` is safe to touch, mapped or not.
  Support atomics = Support::works;      // Gone wrong, every third is lost.
  Support bulk_copies = Support::works;  // Gone wrong, these two give other data.
  Support textures = Support::works;
  bool across_link = false;  // If true, accesses here are reported to `Launch::cross_link`.
};

// A row of texels in global memory.
struct Texture {
  enum class Format : std::uint8_t { unsigned_integer, signed_integer, floating };

  std::uint64_t address = 0;
  std::uint64_t texels = 0;
  Format format = Format::unsigned_integer;
  std::uint32_t channels = 1;       // 1, 2 or 4.
  std::uint32_t channel_bytes = 4;  // 1, 2 or 4, and 4 for a float.
};

// Global memory, which the driver implements.
//
// A running kernel caches the windows that it has found, and forgets them when `generation()` moves, which it
// checks at every access. To unmap, from any thread and without waiting: take the range out of the table that
// `find` reads, then call `invalidate()`, and leave the release of the host pages to the last owner of
// `backing`. An access that is under way lands in the old pages, and the next one faults.
class Memory {
 public:
  virtual ~Memory() = default;

  // The window that holds `address`. Called on the thread that runs the kernel.
  [[nodiscard]] virtual Window find(std::uint64_t address) = 0;
  // The texture object `handle`, if there is one. Called on the same thread, at each fetch.
  [[nodiscard]] virtual std::optional<Texture> find_texture(std::uint64_t handle) = 0;

  void invalidate() { generation_.fetch_add(1); }
  [[nodiscard]] std::uint64_t generation() const { return generation_.load(std::memory_order_acquire); }

 private:
  std::atomic<std::uint64_t> generation_{0};
};

// Generic addresses from here up stand for shared, local and parameter space. Global memory lies below.
inline constexpr std::uint64_t first_private_address = std::uint64_t{1} << 60;

// A kernel parameter's place in the packed parameter buffer.
struct Parameter {
  std::size_t offset = 0;
  std::size_t size = 0;
};

using Dim3 = std::array<std::uint32_t, 3>;

// An `.entry` of a module.
struct Kernel {
  std::string name;
  std::vector<Parameter> parameters;
  std::size_t parameter_bytes = 0;  // Where the last parameter ends.
  std::uint32_t max_threads = 0;    // A block's limit from `.maxntid` or `.reqntid`; 0 without either.
  std::uint32_t max_registers = 0;  // From `.maxnreg`, or 0.
};

// A `.global` or `.const` variable of a module. The driver gives it an address in global memory.
struct Global {
  std::string name;
  std::size_t size = 0;
  std::size_t alignment = 1;
};

// What a kernel's accesses have moved across the link, in whole sectors. An atomic goes both ways.
struct Traffic {
  std::uint64_t bytes_in = 0;
  std::uint64_t bytes_out = 0;
};

struct Launch {
  Dim3 grid{1, 1, 1};
  Dim3 block{1, 1, 1};
  std::size_t dynamic_shared_bytes = 0;
  std::span<const std::byte> parameters;            // At least `Kernel::parameter_bytes` long.
  std::span<const std::uint64_t> global_addresses;  // One for each of `Module::globals()`, in that order.
  const std::atomic<bool>* cancel = nullptr;        // Once it is true, the run ends within milliseconds.
  std::function<void(const Traffic&)> cross_link;   // Called in batches and at the end. It may take its time.
};

enum class Status {
  ok,
  illegal_address,
  misaligned_address,
  trap,  // The `trap` instruction, a stack overflow, a deadlock, or what the ISA leaves undefined.
  assertion_failed,  // A device-side `assert`.
  unsupported,       // The kernel has an instruction that the interpreter lacks, or that is malformed.
  cancelled,
};

struct Outcome {
  Status status = Status::ok;
  std::string message;  // Unless ok: the kernel, the line of PTX, and the address or the instruction.
};

// One PTX text. All of its functions may be called from several threads at once.
class Module {
 public:
  virtual ~Module() = default;

  // The number in `.target`: 120 for sm_120.
  [[nodiscard]] virtual int target() const = 0;

  [[nodiscard]] virtual std::span<const Kernel> kernels() const = 0;
  // Null if there is none. The result lives as long as the module.
  [[nodiscard]] virtual const Kernel* find_kernel(std::string_view name) const = 0;

  [[nodiscard]] virtual std::span<const Global> globals() const = 0;
  // All `size` bytes that `globals()[index]` starts with. They can hold the addresses of other globals.
  [[nodiscard]] virtual std::vector<std::byte> initial_bytes(
      std::size_t index, std::span<const std::uint64_t> global_addresses) const = 0;

  // Decodes `kernel` and all that it calls, unless that has been done: ok, or unsupported.
  [[nodiscard]] virtual Outcome prepare(const Kernel& kernel) const = 0;
  // The shared memory that `kernel` declares. Prepares it, and is 0 if that fails.
  [[nodiscard]] virtual std::size_t static_shared_bytes(const Kernel& kernel) const = 0;

  // Prepares `kernel` and runs the whole grid on the calling thread, block after block, up to the first
  // fault. The device's limits on `launch` are the caller's to check.
  [[nodiscard]] virtual Outcome run(const Kernel& kernel, const Launch& launch, Memory& memory) const = 0;
};

struct Parsed {
  std::shared_ptr<const Module> module;  // Null on failure.
  std::string error;                     // "line 12: expected ')', found '{'"
};

// Reads the declarations of `text`. Function bodies are only delimited, and wait for `Module::prepare`.
[[nodiscard]] Parsed parse(std::string text);

}  // namespace emu::ptx
