// A parsed module, which decodes each kernel when it is first wanted.
#include <mutex>

#include "tests/emulator/ptx/ptx.hpp"
#include "tests/emulator/ptx/statement.hpp"

namespace emu::ptx {
namespace {

Outcome naming(const Kernel& kernel, Outcome outcome) {
  if (outcome.status != Status::ok) outcome.message = "kernel " + kernel.name + ": " + outcome.message;
  return outcome;
}

class LazyModule final : public Module {
 public:
  explicit LazyModule(std::string text) : text_(std::move(text)), declared_(read_declarations(text_)) {
    for (const Variable& global : declared_.globals) {
      globals_.push_back({std::string(global.name), global.size, global.alignment});
    }
    for (const FunctionText& function : declared_.functions) {
      if (!function.is_kernel || function.body.empty()) continue;
      Kernel kernel{std::string(function.name), pack(function.parameters), 0, function.max_threads,
                    function.max_registers};
      if (!kernel.parameters.empty()) {
        kernel.parameter_bytes = kernel.parameters.back().offset + kernel.parameters.back().size;
      }
      kernel_indices_[function.name] = kernels_.size();
      kernels_.push_back(std::move(kernel));
    }
  }

  [[nodiscard]] int target() const override { return declared_.target; }
  [[nodiscard]] std::span<const Kernel> kernels() const override { return kernels_; }
  [[nodiscard]] std::span<const Global> globals() const override { return globals_; }

  [[nodiscard]] const Kernel* find_kernel(std::string_view name) const override {
    const auto found = kernel_indices_.find(name);
    return found == kernel_indices_.end() ? nullptr : &kernels_[found->second];
  }

  [[nodiscard]] std::vector<std::byte> initial_bytes(std::size_t index,
                                                     std::span<const u64> global_addresses) const override {
    const Variable& global = declared_.globals.at(index);
    std::vector<std::byte> bytes = global.initial;
    bytes.resize(global.size);
    for (const Relocation& relocation : global.relocations) {
      const auto [table, which] = declared_.names.at(relocation.symbol);
      const bool is_global = table == Declarations::Table::globals;
      const u64 address =
          (is_global ? global_addresses[which] : first_function_address + which) + relocation.addend;
      for (u32 i = 0; i < relocation.bytes; ++i) {
        bytes[relocation.offset + i] = static_cast<std::byte>(address >> 8 * (relocation.first_byte + i));
      }
    }
    return bytes;
  }

  [[nodiscard]] Outcome prepare(const Kernel& kernel) const override { return decoded(kernel).outcome; }

  [[nodiscard]] std::size_t static_shared_bytes(const Kernel& kernel) const override {
    return decoded(kernel).program.static_shared_bytes;
  }

  [[nodiscard]] Outcome run(const Kernel& kernel, const Launch& launch, Memory& memory) const override {
    const Decoded& code = decoded(kernel);
    if (code.outcome.status != Status::ok) return code.outcome;
    if (launch.global_addresses.size() != globals_.size()) {
      return naming(kernel, {Status::illegal_address, "the module's globals have no addresses"});
    }
    return naming(kernel, run_grid(code.program, launch, memory));
  }

 private:
  struct Decoded {
    Outcome outcome;
    Program program;
  };

  const Decoded& decoded(const Kernel& kernel) const {
    const std::lock_guard lock(mutex_);
    const auto [place, is_new] = decoded_.try_emplace(&kernel);
    if (is_new) {
      try {
        place->second.program = link(declared_, declared_.names.at(kernel.name).index);
      } catch (const Rejected& error) {
        place->second.outcome = naming(kernel, {Status::unsupported, error.what()});
      }
    }
    return place->second;
  }

  const std::string text_;
  const Declarations declared_;  // Points into `text_`.
  std::vector<Global> globals_;
  std::vector<Kernel> kernels_;
  std::unordered_map<std::string_view, std::size_t> kernel_indices_;
  mutable std::mutex mutex_;  // Guards `decoded_`, whose entries never change once they are made.
  mutable std::map<const Kernel*, Decoded> decoded_;
};

}  // namespace

Parsed parse(std::string text) {
  text.resize(std::min(text.find('\0'), text.size()));
  try {
    return {std::make_shared<LazyModule>(std::move(text))};
  } catch (const Rejected& error) {
    return {nullptr, error.what()};
  }
}

}  // namespace emu::ptx
