#include "attention/conformance/cover.hpp"

#include <algorithm>
#include <numeric>
#include <set>

namespace torchlap::attention::detail {
namespace {

/// Past this product of its levels' costs, a row takes the cheapest level of each open factor.
constexpr double kMaxCost = 16;

template <class Item>
void shuffle(std::vector<Item>& items, Random& random) {
  for (std::int64_t left = std::ssize(items); left > 1; --left) {
    std::swap(items[left - 1], items[random.below(left)]);
  }
}

}  // namespace

Meetings::Meetings(Table table) : table_(std::move(table)) {
  auto& [levels, kinds] = firsts_;
  for (const Factor& factor : table_) {
    levels.push_back(levels.back() + factor.levels.size());
    kinds.push_back(kinds.back() + (factor.chooses_path ? factor.levels.back().kind + 1 : 0));
  }
  has_met_.resize(levels.back() * levels.back() + kinds.back() * kinds.back() * kinds.back());
  Meeting empty;
  list_meetings(empty, 2);
  list_meetings(empty, 3);
}

void Meetings::list_meetings(Meeting& start, std::size_t size) {
  if (start.size() == size) {
    all_.push_back(start);
    return;
  }
  const std::vector<std::size_t>& firsts = firsts_.at(size - 2);
  for (std::size_t f = start.empty() ? 0 : start.back().first + 1; f < table_.size(); ++f) {
    const bool applies =
        !table_[f].needs || !std::ranges::count(start, Choice{*table_[f].needs, 0});
    for (int i = 0; applies && firsts[f] + i < firsts[f + 1]; ++i) {
      start.emplace_back(f, i);
      list_meetings(start, size);
      start.pop_back();
    }
  }
}

std::size_t Meetings::index_of(std::span<const Choice> meeting) const {
  const std::vector<std::size_t>& firsts = firsts_.at(meeting.size() - 2);
  std::size_t index = 0;
  for (const auto& [factor, choice] : meeting) {
    index = index * firsts.back() + firsts[factor] + choice;
  }
  return meeting.size() == 2 ? index : has_met_.size() - 1 - index;
}

template <class Visit>
void Meetings::visit_meetings(const Row& row, std::size_t factor, const Visit& visit) const {
  const auto kind_of = [&](std::size_t f) { return Choice{f, table_[f].levels[row[f]].kind}; };
  const auto is_other = [&](std::size_t f) { return f != factor && row[f] != kNoLevel; };
  const auto meet = [&](auto meeting) {
    std::ranges::sort(meeting);
    visit(index_of(meeting));
  };
  for (std::size_t a = 0; a < row.size(); ++a) {
    if (!is_other(a)) {
      continue;
    }
    meet(std::array{Choice{a, row[a]}, Choice{factor, row[factor]}});
    for (std::size_t b = 0; table_[factor].chooses_path && table_[a].chooses_path && b < a; ++b) {
      if (is_other(b) && table_[b].chooses_path) {
        meet(std::array{kind_of(b), kind_of(a), kind_of(factor)});
      }
    }
  }
}

void Meetings::add(const Row& row) {
  for (std::size_t factor = 0; factor < row.size(); ++factor) {
    if (row[factor] != kNoLevel) {
      visit_meetings(row, factor, [&](std::size_t index) { has_met_[index] = true; });
    }
  }
}

Row Meetings::row_with(std::size_t factor, int level) const {
  Row row(table_.size());
  row[factor] = level;
  if (const auto needed = table_[factor].needs) {
    row[*needed] = 1;
  }
  for (std::size_t f = 0; f < row.size(); ++f) {
    row[f] = table_[f].needs && row[*table_[f].needs] == 0 ? kNoLevel : row[f];
  }
  return row;
}

int Meetings::stage_of(const Choice& choice) const {
  const Factor& factor = table_[choice.first];
  return choice.second > 0 || factor.needs ? factor.stage : 0;
}

Row Meetings::row_for(const Meeting& wanted, Random& random) const {
  std::vector<std::size_t> order(table_.size());
  std::iota(order.begin(), order.end(), 0);
  shuffle(order, random);
  const auto choice_of = [&](std::size_t f) {
    return std::ranges::find(wanted, f, &Choice::first);
  };
  std::ranges::stable_sort(order, {}, [&](std::size_t f) {
    return choice_of(f) != wanted.end() ? 0 : (table_[f].needs ? 2 : 1);
  });
  const auto is_allowed = [&](std::size_t f, int level) {
    if (const auto choice = choice_of(f); choice != wanted.end()) {
      return choice->second == (wanted.size() == 2 ? level : table_[f].levels[level].kind);
    }
    return level == 0
               ? std::ranges::none_of(wanted, [&](auto c) { return table_[c.first].needs == f; })
               : table_[f].stage == 0 || std::ranges::any_of(wanted, [&](auto c) {
                   return stage_of(c) == table_[f].stage;
                 });
  };
  Row row(table_.size(), kNoLevel);
  double cost = 1;
  for (const std::size_t f : order) {
    if (table_[f].needs && row[*table_[f].needs] == 0) {
      continue;
    }
    // The cheap enough level that brings most meetings. Half of all ties go to the plain one.
    std::vector<std::tuple<double, int, std::int64_t, int>> ranks;
    const bool prefers_plain = random.below(2) == 0;
    for (row[f] = 0; row[f] < std::ssize(table_[f].levels); ++row[f]) {
      if (is_allowed(f, row[f])) {
        int fresh = 0;
        visit_meetings(row, f, [&](std::size_t index) { fresh += has_met_[index] ? 0 : 1; });
        ranks.emplace_back(std::max(cost * table_[f].levels[row[f]].cost, kMaxCost), -fresh,
                           row[f] == 0 && prefers_plain ? -1 : random.below(1000), row[f]);
      }
    }
    row[f] = std::get<3>(std::ranges::min(ranks));
    cost *= table_[f].levels[row[f]].cost;
  }
  return row;
}

std::vector<Row> Meetings::complete(Random& random) {
  // Within a stage, rows that must mix it with another come first, since they bring the most.
  std::map<std::pair<int, int>, std::vector<const Meeting*>> turns;
  for (const Meeting& meeting : all_) {
    std::set stages{0};
    for (const Choice& choice : meeting) {
      stages.insert(stage_of(choice));
    }
    turns[{*stages.rbegin(), -static_cast<int>(stages.size())}].push_back(&meeting);
  }
  std::vector<Row> rows;
  for (auto& [turn, meetings] : turns) {
    shuffle(meetings, random);
    for (const Meeting* meeting : meetings) {
      if (!has_met_[index_of(*meeting)]) {
        add(rows.emplace_back(row_for(*meeting, random)));
      }
    }
  }
  return rows;
}

void Meetings::count_into(Coverage& counts) const {
  for (const Meeting& meeting : all_) {
    const auto [factor, level] = meeting[1];
    const bool is_pair = meeting.size() == 2;
    if (!is_pair || table_[factor].levels[level].voids != table_[meeting[0].first].name) {
      ++(is_pair ? counts.pairs : counts.triples);
      (is_pair ? counts.pairs_met : counts.triples_met) += has_met_[index_of(meeting)] ? 1 : 0;
    }
  }
}

}  // namespace torchlap::attention::detail
