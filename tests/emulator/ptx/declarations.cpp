#include "tests/emulator/ptx/declarations.hpp"

#include <algorithm>
#include <bit>
#include <charconv>

namespace emu::ptx {
namespace {

using Table = Declarations::Table;

// Far above any real variable, and low enough that sums of sizes cannot wrap.
constexpr u64 largest_variable = u64{1} << 40;

// `name`, `generic(name)`, either with `+offset`.
Relocation read_address(Lexer& lexer) {
  Relocation relocation;
  const bool generic = lexer.accept("generic");
  if (generic) lexer.expect("(");
  relocation.symbol = lexer.name();
  if (generic) lexer.expect(")");
  if (lexer.accept("+")) relocation.addend = lexer.integer();
  return relocation;
}

void read_element(Lexer& lexer, Type type, Variable& variable) {
  std::optional<u64> bits = 0;
  std::optional<Relocation> relocation;
  if (!lexer.at_literal()) {
    relocation = read_address(lexer);
  } else {
    bits = lexer.literal().as(type);
    if (bits && lexer.accept("(")) {  // `0xFF00(name)` picks one byte of an address.
      relocation = read_address(lexer);
      relocation->first_byte = std::countr_zero(*bits) / 8 % 8;
      relocation->bytes = 1;
      lexer.expect(")");
    }
  }
  if (!bits || (relocation && relocation->bytes != type.bytes)) {
    throw Rejected(lexer.line(), "an initial value of " + quoted(variable.name) + " has the wrong type");
  }
  if (relocation) {
    relocation->offset = variable.initial.size();
    variable.relocations.push_back(*relocation);
  }
  for (u32 i = 0; i < type.bytes; ++i) variable.initial.push_back(static_cast<std::byte>(*bits >> 8 * i));
}

void read_initialiser(Lexer& lexer, Type type, Variable& variable) {
  if (!lexer.accept("{")) return read_element(lexer, type, variable);
  do {
    read_element(lexer, type, variable);
  } while (lexer.accept(","));
  lexer.expect("}");
}

std::vector<Variable> read_parameters(Lexer& lexer) {
  std::vector<Variable> parameters;
  if (!lexer.accept("(") || lexer.accept(")")) return parameters;
  do {
    lexer.expect(".param");
    parameters.push_back(read_variable(lexer));
  } while (lexer.accept(","));
  lexer.expect(")");
  return parameters;
}

FunctionText read_function(Lexer& lexer, bool is_kernel) {
  FunctionText function{.is_kernel = is_kernel};
  if (!is_kernel) function.results = read_parameters(lexer);
  function.name = lexer.name();
  function.parameters = read_parameters(lexer);
  while (lexer.at_directive()) {
    if (lexer.accept(".maxntid") || lexer.accept(".reqntid")) {
      function.max_threads = lexer.integer();
      while (lexer.accept(",")) function.max_threads *= lexer.integer();
    } else if (lexer.accept(".maxnreg")) {
      function.max_registers = lexer.integer();
    } else if (lexer.accept(".minnctapersm") || lexer.accept(".maxclusterrank")) {
      lexer.integer();
    } else if (lexer.accept(".pragma")) {
      lexer.skip_statement();
    } else if (!lexer.accept(".noreturn")) {
      throw Rejected(lexer.line(), "unsupported directive " + quoted(lexer.peek()));
    }
  }
  if (!lexer.accept(";")) {
    function.body_line = lexer.line();
    function.body = lexer.skip_block();
  }
  return function;
}

int read_header(Lexer& lexer) {
  lexer.expect(".version");
  lexer.literal();
  lexer.expect(".target");
  int target = 0;
  const std::string_view name = lexer.peek();
  if (name.starts_with("sm_")) std::from_chars(name.data() + 3, name.data() + name.size(), target);
  if (target == 0) lexer.fail_expecting("a target such as sm_75");
  lexer.next();
  while (lexer.accept(",")) lexer.name();
  lexer.expect(".address_size");
  lexer.expect("64");
  return target;
}

bool is_defined(const Variable& variable) { return !variable.external; }
bool is_defined(const FunctionText& function) { return !function.body.empty(); }

// A definition takes the place of an earlier declaration.
template <class Item>
void declare(Declarations& module, Table table, std::vector<Item>& items, Item item, u32 line) {
  const auto [known, is_new] = module.names.try_emplace(item.name, Declarations::Entry{table, items.size()});
  if (is_new) return items.push_back(std::move(item));
  if (known->second.table != table || (is_defined(item) && is_defined(items[known->second.index]))) {
    throw Rejected(line, quoted(item.name) + " is defined twice");
  }
  if (is_defined(item)) items[known->second.index] = std::move(item);
}

void read_declaration(Lexer& lexer, Declarations& module) {
  const u32 line = lexer.line();
  const bool external = lexer.accept(".extern");
  if (lexer.peek() == ".visible" || lexer.peek() == ".weak" || lexer.peek() == ".common") lexer.next();
  if (const bool is_kernel = lexer.accept(".entry"); is_kernel || lexer.accept(".func")) {
    return declare(module, Table::functions, module.functions, read_function(lexer, is_kernel), line);
  }
  const bool shared = lexer.accept(".shared");
  if (!shared && !lexer.accept(".global") && !lexer.accept(".const")) lexer.fail_expecting("a declaration");
  Variable variable = read_variable(lexer);
  variable.external = external;
  lexer.expect(";");
  declare(module, shared ? Table::shared : Table::globals, shared ? module.shared : module.globals,
          std::move(variable), line);
}

void check_globals(const Declarations& module) {
  for (const Variable& global : module.globals) {
    if (global.external) throw Rejected(global.line, quoted(global.name) + " is never defined");
    for (const Relocation& relocation : global.relocations) {
      const auto entry = module.names.find(relocation.symbol);
      if (entry == module.names.end() || entry->second.table == Table::shared) {
        throw Rejected(global.line, quoted(relocation.symbol) + " is neither a global nor a function");
      }
    }
  }
}

}  // namespace

Variable read_variable(Lexer& lexer) {
  Variable variable{.line = lexer.line()};
  std::optional<Type> type;
  u64 lanes = 1;
  bool describes_pointee = false;  // What follows `.ptr` is about the memory pointed to.
  while (lexer.at_directive()) {
    const std::string_view word = lexer.next().substr(1);
    if (word == "align") {
      const u64 alignment = lexer.integer();
      if (!std::has_single_bit(alignment) || alignment > largest_variable) {
        throw Rejected(variable.line, "an alignment must be a power of two");
      }
      if (!describes_pointee) variable.alignment = alignment;
    } else if (word == "v2" || word == "v4") {
      lanes = word[1] - '0';
    } else if (word == "ptr") {
      describes_pointee = true;
    } else if (!describes_pointee) {
      type = type_named(word);
      if (!type) throw Rejected(variable.line, "unsupported type or attribute " + quoted(word));
    }
  }
  if (!type) lexer.fail_expecting("a type");
  variable.name = lexer.name();
  variable.size = lanes * type->bytes;
  variable.alignment = std::max(variable.alignment, variable.size);
  while (lexer.accept("[")) {
    const u64 count = lexer.peek() == "]" ? 0 : lexer.integer();
    if (count != 0 && variable.size > largest_variable / count) {
      throw Rejected(variable.line, quoted(variable.name) + " is too large");
    }
    variable.size *= count;
    lexer.expect("]");
  }
  if (lexer.accept("=")) {
    read_initialiser(lexer, *type, variable);
    if (variable.size == 0) variable.size = variable.initial.size();
    if (variable.initial.size() > variable.size) {
      throw Rejected(variable.line, quoted(variable.name) + " has too many initial values");
    }
  }
  return variable;
}

Declarations read_declarations(std::string_view text) {
  Lexer lexer(text);
  Declarations module{.target = read_header(lexer)};
  while (!lexer.at_end()) {
    if (lexer.peek() == ".file") {
      lexer.skip_line();
    } else if (lexer.accept(".pragma")) {
      lexer.skip_statement();
    } else if (lexer.accept(".section")) {  // Debugging information.
      lexer.next();
      lexer.skip_block();
    } else {
      read_declaration(lexer, module);
    }
  }
  check_globals(module);
  return module;
}

}  // namespace emu::ptx
