// Structs that list their members with GPUSWAP_FIELDS, as JSON. A reader ignores the fields that it does not
// know.
#pragma once

#include <nlohmann/json.hpp>

#include "common/base/spelling.hpp"

namespace gpuswap::as_json {

using Json = nlohmann::ordered_json;  // written in the order declared, for people to read
using ParsedJson = nlohmann::json;    // a tree, so that an object with many keys parses quickly

// A message nests five deep. The limit keeps a hostile one from costing much more than its length.
constexpr int deepest = 16;

template <class T>
constexpr bool is_list = false;
template <class T>
constexpr bool is_list<std::vector<T>> = true;
template <class T>
constexpr bool is_optional = false;
template <class T>
constexpr bool is_optional<std::optional<T>> = true;

template <class... Parts>
Json write_object(const Parts&... parts);

template <class T>
Json write(const T& value) {
  if constexpr (std::is_same_v<T, Bytes>) {
    return value.count();
  } else if constexpr (std::is_enum_v<T>) {
    return spell(value);
  } else if constexpr (std::is_arithmetic_v<T> || std::is_same_v<T, std::string>) {
    return value;
  } else if constexpr (is_optional<T>) {
    return value ? write(*value) : Json();
  } else if constexpr (is_list<T>) {
    Json list = Json::array();
    for (const auto& item : value) list.push_back(write(item));
    return list;
  } else {
    return write_object(value);
  }
}

// A struct whose members all start as zero or empty may ask for those that still are to be left out.
template <class Part>
void write_members(const Part& part, Json::object_t& members) {
  Part::fields(part, [&]<class Field>(const char* name, const Field& field) {
    if constexpr (requires { Part::omits_zeros; }) {
      if (field == Field{}) return;
    }
    members.emplace_back(name, write(field));
  });
}

// An object that has to grow copies all that is in it, so it has its room from the start.
template <class... Parts>
Json write_object(const Parts&... parts) {
  std::size_t count = 0;
  (Parts::fields(parts, [&](const char*, const auto&) { ++count; }), ...);
  Json json = Json::object();
  auto& members = json.get_ref<Json::object_t&>();
  members.reserve(count);
  (write_members(parts, members), ...);
  return json;
}

inline Result<void> require(bool holds, std::string_view what) {
  if (holds) return {};
  return bad_input(cat("must be ", what));
}

template <class T>
Result<void> read(const ParsedJson& json, T& value) {
  if constexpr (std::is_same_v<T, Bytes>) {
    GPUSWAP_TRY(require(json.is_number_unsigned() && json.get<std::uint64_t>() <= largest_size.size(),
                        "a size from 0 to 1 PiB"));
    value = Bytes(json.get<std::int64_t>());
  } else if constexpr (std::is_enum_v<T>) {
    GPUSWAP_TRY(require(json.is_string(), "a string"));
    const auto word = parse_spelling<T>(json.get<std::string>());
    GPUSWAP_TRY(word);
    value = *word;
  } else if constexpr (std::is_arithmetic_v<T> || std::is_same_v<T, std::string>) {
    GPUSWAP_TRY(require(!std::is_same_v<T, bool> || json.is_boolean(), "true or false"));
    GPUSWAP_TRY(require(!std::is_same_v<T, std::uint64_t> || json.is_number_unsigned(), "a count"));
    GPUSWAP_TRY(require(!std::is_same_v<T, double> || json.is_number(), "a number"));
    GPUSWAP_TRY(require(!std::is_same_v<T, std::string> || json.is_string(), "a string"));
    value = json.get<T>();
  } else if constexpr (is_optional<T>) {
    if (!json.is_null()) return read(json, value.emplace());
  } else if constexpr (is_list<T>) {
    GPUSWAP_TRY(require(json.is_array(), "a list"));
    for (const ParsedJson& item : json) GPUSWAP_TRY(read(item, value.emplace_back()));
  } else {
    GPUSWAP_TRY(require(json.is_object(), "an object"));
    Result<void> outcome;
    T::fields(value, [&](const char* name, auto& field) {
      const auto member = json.find(name);
      if (!outcome || member == json.end()) return;
      if (const auto done = read(*member, field); !done) outcome = done.error().within(name);
    });
    return outcome;
  }
  return {};
}

// The parser's own hook for this makes it quadratic in the length of a list of objects.
inline bool nests_too_deep(std::string_view text) {
  int depth = 0;
  bool in_string = false;
  for (std::size_t at = 0; at < text.size() && depth <= deepest; ++at) {
    const char letter = text[at];
    if (letter == '\\') ++at;
    if (letter == '"') in_string = !in_string;
    if (!in_string) depth += letter == '[' || letter == '{' ? 1 : letter == ']' || letter == '}' ? -1 : 0;
  }
  return depth > deepest;
}

inline Result<ParsedJson> parse(std::string_view text) {
  if (nests_too_deep(text)) return bad_input(cat("it nests more than ", deepest, " deep"));
  ParsedJson json = ParsedJson::parse(text, nullptr, false);
  if (json.is_discarded()) return bad_input("it is not JSON");
  return json;
}

// With an indent of -1 it is one line.
inline std::string dump(const Json& json, int indent = 2) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace);
}

template <class T>
Result<T> from_text(std::string_view text) {
  const auto json = parse(text);
  GPUSWAP_TRY(json);
  T value;
  GPUSWAP_TRY(read(*json, value));
  return value;
}

}  // namespace gpuswap::as_json
