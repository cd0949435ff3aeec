// The headings and the cells of nvidia-smi's and dcgmi's logs.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

namespace gpuswap::usage {

enum class Field {
  date,
  time,
  uuid,
  bus,
  index,
  host,
  tenant,
  group,
  busy,
  used,
  free,
  total,
  dram,
  pcie_sent,
  pcie_received,
  nvlink_sent,
  nvlink_received,
  power,
  power_limit,
  celsius
};
constexpr std::size_t field_count = 20;

using Cells = std::vector<std::string_view>;

struct Columns {
  enum class Kind { separated, smi_dmon, dcgmi_dmon };

  struct Column {
    int place = -1;
    double scale = 1;  // to a part of 1, to MiB, or to the field's own unit
  };

  Kind kind = Kind::separated;
  char separator = ',';
  std::size_t count = 0;
  std::array<Column, field_count> of{};

  // Nothing if the line is no heading.
  static std::optional<Columns> in(std::string_view line);

  [[nodiscard]] bool has(Field field) const { return of[static_cast<std::size_t>(field)].place >= 0; }
  // For dcgmi, the first cell is whatever a wrapper has put before "GPU". It gives none for a line that is no
  // row.
  void cut(std::string_view line, Cells& cells) const;
  [[nodiscard]] std::string_view text(const Cells& cells, Field field) const {
    return has(field) ? cells[of[static_cast<std::size_t>(field)].place] : std::string_view();
  }
  // Nothing for "[N/A]", and for the placeholders that stand for that.
  [[nodiscard]] std::optional<double> number(const Cells& cells, Field field) const;
  // It is neither an amount, nor a way to say that there is none.
  [[nodiscard]] bool is_garbled(const Cells& cells, Field field) const;
};

}  // namespace gpuswap::usage
