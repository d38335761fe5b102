#include "report/wording.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <set>

#include "core/quantities.hpp"
#include "core/strings.hpp"
#include "core/unicode.hpp"
#include "results/identity.hpp"

namespace torchlap::detail {
namespace {

constexpr std::size_t kMaxWorkloadTables = 8;

std::string ratio_text(double ratio) {
  return ratio >= 0.1 && ratio < 10 ? fmt::format("{:.3f}", ratio) : format_number(ratio);
}

constexpr std::size_t kMaxNameWidth = 100;
constexpr std::size_t kMaxListedItems = 4;

/// Near 1, two decimals would hide the difference.
int decimals_for(double speedup) { return std::abs(speedup - 1) < 0.025 ? 3 : 2; }

std::string ratio_digits(double ratio, int decimals) {
  return ratio >= 0.1 && ratio < 100 ? fmt::format("{:.{}f}", ratio, decimals)
                                     : format_number(ratio);
}

/// A value that is a multiple of the step but for rounding error stays as it is.
double round_up(double value, double step) { return std::ceil(value / step - 1e-9) * step; }

/// Whole seconds, with two significant digits.
double rounded_budget(double seconds) {
  seconds = std::max(seconds, 1.0);
  return round_up(seconds, std::max(std::pow(10, std::floor(std::log10(seconds)) - 1), 1.0));
}

}  // namespace

bool is_sweep(const Results& results, std::size_t workloads) {
  return results.sweep || workloads > kMaxWorkloadTables;
}

bool pairs_calls(const WorkloadView& workload) {
  return std::ranges::count(workload.comparisons, Pairing::calls, &Comparison::pairing) > 0;
}

bool pairs_calls(const Results& results) {
  return std::ranges::count(results.comparisons, Pairing::calls, &Comparison::pairing) > 0;
}

std::vector<std::string> backends_of(const Results& results) {
  std::vector<std::string> backends;
  std::set<std::string_view> seen;
  for (const CellResult& cell : results.cells) {
    if (seen.insert(cell.backend).second) {
      backends.push_back(cell.backend);
    }
  }
  return backends;
}

std::vector<Column> columns_of(const Results& results) {
  if (!results.columns.empty()) {
    return results.columns;
  }
  constexpr std::string_view kSuffix = "_per_second";
  std::set<std::string> rates;
  for (const CellResult& cell : results.cells) {
    for (const auto& [name, metric] : cell.metrics) {
      if (name.ends_with(kSuffix)) {
        rates.insert(name);
      }
    }
  }
  std::vector<Column> columns;
  columns.reserve(rates.size());
  for (const std::string& name : rates) {
    std::string title = name.substr(0, name.size() - kSuffix.size());
    std::ranges::replace(title, '_', ' ');
    columns.push_back({name, title + "/s"});
  }
  return columns;
}

std::optional<std::string> what_is_dispatched(const WorkloadView& workload) {
  std::set<std::string> kinds;
  for (const CellResult* cell : workload.cells) {
    if (const auto note = cell->notes.find("dispatch"); note != cell->notes.end()) {
      kinds.insert(note->second);
    }
  }
  return kinds.size() == 1 ? std::optional(*kinds.begin()) : std::nullopt;
}

std::string describe_setup(const Results& results) {
  const Params& environment = results.environment;
  const std::string device = environment.get("device", "");
  std::vector<std::string> facts{environment.get("model", ""), environment.get("dtype", ""),
                                 environment.get("device_name", device)};
  const std::vector<std::string> had = cell_values(results, "threads");
  if (const auto threads = parse_integer(had.empty() ? environment.get("threads", "") : had[0]);
      threads && device == "cpu") {
    facts.push_back(had.size() > 1 ? join(had, " and ") + " threads"
                                   : format_count(*threads, "thread"));
  }
  if (!std::ranges::all_of(results.cells, is_checked)) {
    facts.emplace_back(std::ranges::any_of(results.cells,
                                           [](const CellResult& cell) {
                                             return is_ranked(cell) && is_checked(cell);
                                           })
                           ? "partly unchecked"
                           : "unchecked");
  }
  if (results.load_s >= 1e-3) {  // a lambda has nothing to load
    facts.push_back("loaded in " + format_seconds(*results.load_s));
  }
  std::erase(facts, "");
  return join(facts, ", ");
}

std::optional<std::string> unfair_work(const WorkloadView& workload, const Comparison& comparison) {
  const CellResult* baseline = cell_of(workload, comparison.baseline);
  const CellResult* cell = cell_of(workload, comparison.backend);
  return baseline != nullptr && cell != nullptr ? unfair_work(*baseline, *cell) : std::nullopt;
}

std::string metric_text(const CellResult& cell, const std::string& metric) {
  return column_text(cell.metrics, {.metric = metric});
}

std::string column_text(const std::map<std::string, Metric>& metrics, const Column& column) {
  const auto found = metrics.find(column.metric);
  if (found == metrics.end()) {
    return "";
  }
  const auto& [value, unit, better] = found->second;
  const bool titled = unit.ends_with("/s") && unit != "bytes/s" && column.title.ends_with(unit);
  return titled ? format_number(value) : format_quantity(value, unit);
}

std::string speedup_text(double speedup) { return ratio_text(speedup) + "x"; }

std::string interval_text(const Interval& interval) {
  if (!interval.low && !interval.high) {
    return "unbounded";
  }
  return fmt::format("{} to {}", interval.low ? ratio_text(*interval.low) : "0",
                     interval.high ? ratio_text(*interval.high) : "inf");
}

std::string name_text(std::string_view name) {
  return name.empty() ? "(unnamed)" : shorten(printable(name), kMaxNameWidth);
}

std::string list_text(std::vector<std::string> items, std::string_view conjunction) {
  if (items.size() < 2) {
    return join(items, "");
  }
  const bool cut = items.size() > kMaxListedItems;
  const std::size_t kept = cut ? kMaxListedItems - 1 : items.size() - 1;
  const std::string last = cut ? fmt::format("{} more", items.size() - kept) : items.back();
  items.resize(kept);
  return fmt::format("{} {} {}", join(items, ", "), conjunction, last);
}

std::string workloads_text(const std::vector<std::string>& names) {
  if (names.size() > 2) {
    return fmt::format("{} workloads (such as {})", names.size(), name_text(names.front()));
  }
  std::vector<std::string> shown(names.size());
  std::ranges::transform(names, shown.begin(), name_text);
  return join(shown, " and ");
}

std::string rounded_speedup(double speedup) {
  return ratio_digits(speedup, decimals_for(speedup)) + "x";
}

std::string speedup_limit(double speedup) {
  const int decimals = decimals_for(speedup);
  return ratio_digits(round_up(speedup, std::pow(10, -decimals)), decimals) + "x";
}

std::string speedup_with_interval(double speedup, const Interval& interval, bool paired) {
  const int decimals = decimals_for(speedup);
  return fmt::format("{} ({}{})", rounded_speedup(speedup),
                     interval.low && interval.high
                         ? fmt::format("{} to {}", ratio_digits(*interval.low, decimals),
                                       ratio_digits(*interval.high, decimals))
                         : "no interval",
                     paired ? "" : ", unpaired");
}

std::string verdict_counts(const Comparisons& comparisons, Verdict lead, std::string_view baseline,
                           std::int64_t workloads) {
  constexpr std::array kWords{"faster", "slower", "the same", "unresolved"};
  constexpr std::array kLinks{"than", "than", "as", "against"};
  const auto first = static_cast<std::size_t>(lead);
  std::vector<std::string> counts{
      fmt::format("{} {} {} on {} of {}", kWords.at(first), kLinks.at(first), baseline,
                  count_verdicts(comparisons, lead), format_count(workloads, "workload"))};
  for (std::size_t i = 0; i < kWords.size(); ++i) {
    if (const std::int64_t count = count_verdicts(comparisons, static_cast<Verdict>(i));
        i != first && count > 0) {
      counts.push_back(fmt::format("{} on {}", kWords.at(i), count));
    }
  }
  if (const std::int64_t rest = workloads - std::ssize(comparisons); rest > 0) {
    counts.push_back(fmt::format("not compared on {}", rest));
  }
  if (counts.size() > 1) {
    counts.back().insert(0, "and ");
  }
  return join(counts, ", ");
}

std::string budget_advice(const Comparisons& unresolved) {
  std::vector<double> budgets;
  for (const Comparison* comparison : unresolved) {
    if (comparison->budget_needed_s) {
      budgets.push_back(*comparison->budget_needed_s);
    }
  }
  if (budgets.empty()) {
    return "";
  }
  return fmt::format("About {0:.0f} s a workload (--budget {0:.0f}) should settle {1}.",
                     rounded_budget(std::ranges::max(budgets)),
                     budgets.size() == unresolved.size()
                         ? "that"
                         : fmt::format("{} of the {}", budgets.size(), unresolved.size()));
}

std::optional<std::string> gain_ceiling(double percent) {
  if (percent > 0 && percent < 99) {
    return "no kernel can give more than " + speedup_limit(100 / (100 - percent));
  }
  return std::nullopt;
}

std::string join_sentences(std::vector<std::string> sentences) {
  std::erase(sentences, "");
  return join(sentences, " ");
}

}  // namespace torchlap::detail
