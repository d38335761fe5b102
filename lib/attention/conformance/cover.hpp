#pragma once

#include <array>
#include <random>
#include <span>
#include <string>
#include <vector>

#include "torchlap/attention/conformance.hpp"

// Draws rows from a table of factors, until the factors' levels have met. It knows no attention.
namespace torchlap::attention::detail {

struct Level {
  std::string text;
  /// Levels of one kind take one path through a kernel. Kinds count up from 0.
  int kind = 0;
  /// By what it multiplies the time of a case.
  double cost = 1;
  /// An earlier factor that has no effect beside it. Their pairs are not counted.
  std::string voids{};
};

/// One independent choice. Its first level is the plain one.
struct Factor {
  std::string name;
  std::vector<Level> levels;
  /// Above 0, it is plain in a row unless that is drawn for a factor of its stage. That is for
  /// what kernels often decline, and what can hide another fault.
  int stage = 0;
  /// Every three kinds meet among such factors.
  bool chooses_path = false;
  /// An earlier factor, which must not be plain for this one to apply.
  std::optional<std::size_t> needs{};
};
using Table = std::vector<Factor>;

inline constexpr int kNoLevel = -1;
/// A level of each factor, or kNoLevel where it does not apply.
using Row = std::vector<int>;

/// The standard's distributions differ between libraries, and a seed must mean one suite.
struct Random {
  std::mt19937_64 engine;

  std::int64_t below(std::int64_t bound) { return static_cast<std::int64_t>(engine() % bound); }
};

/// Which two levels, and which three kinds, have been in one row.
class Meetings {
 public:
  explicit Meetings(Table table);

  /// Plain, but for one level.
  Row row_with(std::size_t factor, int level) const;
  void add(const Row& row);
  /// Adds rows until all have met, and gives them. Those of early stages come first.
  std::vector<Row> complete(Random& random);
  void count_into(Coverage& counts) const;

 private:
  /// A factor, and in a pair its level, in a triple its kind.
  using Choice = std::pair<std::size_t, int>;
  using Meeting = std::vector<Choice>;

  void list_meetings(Meeting& start, std::size_t size);
  std::size_t index_of(std::span<const Choice> meeting) const;
  /// Calls `visit` with the index of each meeting of one of the row's factors with its others.
  template <class Visit>
  void visit_meetings(const Row& row, std::size_t factor, const Visit& visit) const;
  int stage_of(const Choice& choice) const;
  Row row_for(const Meeting& wanted, Random& random) const;

  Table table_;
  /// The number of each factor's first level among all levels, then of its first kind.
  std::array<std::vector<std::size_t>, 2> firsts_{{{0}, {0}}};
  std::vector<Meeting> all_;
  std::vector<bool> has_met_;
};

}  // namespace torchlap::attention::detail
