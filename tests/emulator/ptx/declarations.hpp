// What a module declares: its variables, and its functions with their bodies still unread.
#pragma once

#include <string_view>
#include <unordered_map>
#include <vector>

#include "tests/emulator/ptx/lexer.hpp"

namespace emu::ptx {

// Constant memory counts as global. Kernel parameters and call arguments share `param`.
enum class Space : u8 { generic, global, shared, local, param };

[[nodiscard]] constexpr u64 align_up(u64 value, u64 alignment) {
  return (value + alignment - 1) / alignment * alignment;
}

// Eight bytes of an initialiser, or one of them, that hold the address of a variable or a function.
struct Relocation {
  u64 offset = 0;
  std::string_view symbol;
  u64 addend = 0;
  u32 first_byte = 0;
  u32 bytes = 8;
};

struct Variable {
  std::string_view name;
  u32 line = 0;
  u64 size = 0;
  u64 alignment = 1;
  bool external = false;
  std::vector<std::byte> initial;  // May be shorter than `size`; the rest is zero.
  std::vector<Relocation> relocations;
};

struct FunctionText {
  std::string_view name;
  bool is_kernel = false;
  std::vector<Variable> results;
  std::vector<Variable> parameters;
  u32 max_threads = 0;
  u32 max_registers = 0;
  std::string_view body;  // With its braces. Empty if the function is only declared.
  u32 body_line = 0;
};

struct Declarations {
  enum class Table : u8 { globals, shared, functions };
  struct Entry {
    Table table;
    std::size_t index;
  };

  int target = 0;
  std::vector<Variable> globals;
  std::vector<Variable> shared;
  std::vector<FunctionText> functions;
  std::unordered_map<std::string_view, Entry> names;
};

// The value of a pointer to `Declarations::functions[0]`. The others follow, one apart.
inline constexpr u64 first_function_address = u64{1} << 61;

// Reads one variable, from just after its state space to just before the ';', ',' or ')' that ends it.
[[nodiscard]] Variable read_variable(Lexer& lexer);

// The result points into `text`. Throws Rejected.
[[nodiscard]] Declarations read_declarations(std::string_view text);

}  // namespace emu::ptx
