// Nodes and jobs, in the seven dimensions of placement, and whether one fits the other.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace gpuswap::place {

// The first five are a node's, and the next two each card's. A model is no amount, but keeps jobs off nodes
// too.
enum class Dimension { cpu, ram, network, storage, io_cpu, gpu, hbm, model };
constexpr std::string_view spellings(Dimension) { return "cpu ram network storage io_cpu gpu hbm model"; }
constexpr std::size_t node_dimensions = 5;
constexpr std::size_t all_dimensions = 8;

constexpr int whole_card = 1000;
// What a node has of a dimension that nobody has measured.
constexpr std::int64_t unlimited = std::int64_t{1} << 52;

// Milli-CPUs, MiB, MB/s, MB/s and milli-CPUs.
struct Amounts : std::array<std::int64_t, node_dimensions> {
  using array::operator[];
  std::int64_t& operator[](Dimension which) { return at(static_cast<std::size_t>(which)); }
  std::int64_t operator[](Dimension which) const { return at(static_cast<std::size_t>(which)); }
};

struct Shape {
  Amounts needs{};
  int gpus = 0;
  int share = 0;                    // of each card, in thousandths
  std::int64_t hbm = 0;             // on each card, in MiB
  std::vector<std::string> models;  // none for any

  [[nodiscard]] int gpu_milli() const { return gpus * share; }
  [[nodiscard]] bool runs_on(const std::string& model) const;
  auto operator<=>(const Shape&) const = default;
};

struct Job {
  std::string name;
  Shape shape;
  std::size_t line = 0;
  std::optional<double> arrival;  // in seconds
  std::optional<double> departure;
};

struct Card {
  int share = whole_card;
  std::int64_t hbm = unlimited;

  [[nodiscard]] bool takes(const Shape& shape) const { return share >= shape.share && hbm >= shape.hbm; }
};

// What is free on it.
struct Node {
  std::string name;
  std::string model;
  Amounts free{};
  std::vector<Card> cards;
  int linked = 0;  // each run of this many cards shares NVLink; 0 for all of them

  [[nodiscard]] int gpu_milli() const;
  [[nodiscard]] int group_of(int card) const { return linked == 0 ? 0 : card / linked; }
  // Of the node's own dimensions, the one that falls furthest short.
  [[nodiscard]] std::optional<Dimension> shortage(const Shape& shape) const;
  // Nothing if the job fits.
  [[nodiscard]] std::optional<Dimension> obstacle(const Shape& shape) const;

  void take(const Shape& shape, const std::vector<int>& chosen) { add(shape, chosen, -1); }
  void give_back(const Shape& shape, const std::vector<int>& chosen) { add(shape, chosen, 1); }

 private:
  void add(const Shape& shape, const std::vector<int>& chosen, int sign);
};

}  // namespace gpuswap::place
