#include "report/explanations.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <cmath>
#include <ranges>

#include "core/strings.hpp"
#include "core/unicode.hpp"
#include "report/wording.hpp"
#include "results/breakdown_names.hpp"

namespace torchlap::detail {
namespace {

constexpr std::size_t kTopRows = 5;

std::string layer_text(const std::string& layer) { return shorten(printable(layer), 80); }

std::string capitalised(std::string text) {
  text.front() = static_cast<char>(std::toupper(static_cast<unsigned char>(text.front())));
  return text;
}

/// The largest first.
std::vector<std::pair<std::string, double>> by_size(const std::map<std::string, double>& values) {
  std::vector<std::pair<std::string, double>> sorted(values.begin(), values.end());
  std::ranges::stable_sort(sorted, std::greater(),
                           [](const auto& one) { return std::abs(one.second); });
  return sorted;
}

/// The operator and the place that do most to make the backend slower, or faster.
std::optional<std::pair<std::string, double>> main_cause(const Comparison& comparison,
                                                         bool slower) {
  std::map<std::string, double> places;
  std::map<std::string, std::map<std::string, double>> operators;
  for (const LayerDifference& difference : comparison.differences) {
    const std::string place =
        difference.kind.empty() || comparison.differences.size() == 1
            ? layer_text(difference.layer)
            : (difference.kind == kAttentionKind ? "" : "the ") + difference.kind;
    places[place] += difference.extra;
    for (const OperatorDifference& one : difference.operators) {
      operators[place][one.name] += one.extra;
    }
  }
  const auto points_the_way = [&](const auto& one) { return (one.second > 0) == slower; };
  const auto sorted = by_size(places);
  const auto place = std::ranges::find_if(sorted, points_the_way);
  if (place == sorted.end()) {
    return std::nullopt;
  }
  const auto inside = by_size(operators[place->first]);
  const auto one = std::ranges::find_if(inside, points_the_way);
  // A backend that is faster mostly runs another operator, whose own time would mislead.
  if (one == inside.end() || one->first.empty() || one->first == kOtherThreads || !slower ||
      place->first.starts_with(one->first) || 2 * one->second < place->second) {
    return *place;
  }
  // Other operators there may win some of it back.
  return std::pair(fmt::format("{} in {}", layer_text(one->first), place->first),
                   std::min(one->second, place->second));
}

std::string reason_sentence(const Results& results, const Comparison& comparison,
                            bool names_workload) {
  const std::string subject =
      results.compares_builds ? "The new build" : name_text(comparison.backend);
  const std::string where = names_workload ? " on " + name_text(comparison.workload) : "";
  const bool has_verdict =
      comparison.verdict == Verdict::faster || comparison.verdict == Verdict::slower;
  const bool slower = has_verdict || comparison.differences.empty()
                          ? comparison.speedup < 1
                          : comparison.differences.front().extra > 0;
  const auto cause = main_cause(comparison, slower);
  if (!cause) {
    return fmt::format("No layer {} of {}{}.",
                       has_verdict ? "explains the speed" : "is seen to differ in the time",
                       results.compares_builds ? "the new build" : subject, where);
  }
  const std::string opening =
      has_verdict ? fmt::format("is {}{} because of", to_string(comparison.verdict), where)
                  : fmt::format("{} time{} in", slower ? "loses" : "gains", where);
  return fmt::format("{} {} {}: {} of the run. Of the {} that was measured, {} is unexplained.",
                     subject, opening, cause->first, extra_text(cause->second),
                     extra_text(1 / comparison.speedup - 1),
                     extra_text(comparison.unexplained.value_or(0)));
}

std::string optional_share(std::optional<double> share) { return share ? share_text(*share) : ""; }

Table breakdown_table(const CellResult& cell) {
  Table table{
      .header = {"layer", "calls", "share", "mostly in", "device idle", "host", "of the ceiling"},
      .caption = "Where the time of " + name_text(cell.backend) + " goes",
      .is_detail = true};
  for (const BreakdownRow& row : cell.breakdown | std::views::take(kTopRows)) {
    const bool has_main_operator =
        !row.operators.empty() && 2 * row.operators.front().share > row.share;
    table.rows.push_back(
        {layer_text(row.layer), row.calls > 0 ? fmt::format("{:.0f}", row.calls) : "",
         share_text(row.share), has_main_operator ? layer_text(row.operators.front().name) : "",
         optional_share(row.idle_share), optional_share(row.host_share),
         optional_share(row.roofline_share)});
  }
  table.drop_empty_columns();
  return table;
}

Table differences_table(const Comparison& comparison) {
  Table table{.header = {"layer", "extra", "95% interval", "mostly in"},
              .caption = fmt::format("Where {} wins (-) and loses (+), as a share of a run of {}",
                                     name_text(comparison.backend), name_text(comparison.baseline)),
              .is_detail = true};
  for (const LayerDifference& one : comparison.differences | std::views::take(kTopRows)) {
    const auto cause = std::ranges::find_if(one.operators, [&](const OperatorDifference& inside) {
      return inside.extra * one.extra > 0;
    });
    table.rows.push_back({layer_text(one.layer), extra_text(one.extra),
                          fmt::format("{} to {}", extra_text(one.interval.low.value_or(one.extra)),
                                      extra_text(one.interval.high.value_or(one.extra))),
                          cause == one.operators.end() ? "" : operator_text(*cause, comparison)});
  }
  return table;
}

}  // namespace

std::string share_text(double share) {
  const double percent = 100 * share;
  return fmt::format("{:.{}f}%", percent,
                     std::abs(percent) >= 9.95    ? 0
                     : std::abs(percent) >= 0.995 ? 1
                                                  : 2);
}

std::string extra_text(double extra) { return (extra < 0 ? "" : "+") + share_text(extra); }

std::string operator_text(const OperatorDifference& difference, const Comparison& comparison) {
  if (difference.only_in.empty()) {
    return difference.name.empty() ? "(between operators)" : layer_text(difference.name);
  }
  return fmt::format(
      "{} (only in {})", layer_text(difference.name),
      name_text(difference.only_in == "baseline" ? comparison.baseline : comparison.backend));
}

std::string time_sentence(Scope scope) {
  std::map<std::string, double> kinds;
  std::map<std::string, double> layers;
  double idle = 0;
  double unseen = 0;
  double count = 0;
  for (const WorkloadView* workload : scope) {
    const CellResult* baseline = baseline_of(*workload);
    if (baseline == nullptr || baseline->breakdown.empty()) {
      continue;
    }
    ++count;
    std::map<std::string, double> own_kinds;
    for (const BreakdownRow& row : baseline->breakdown) {
      (row.kind.empty() ? layers[row.layer] : own_kinds[row.kind]) += row.share;
      idle += row.idle_share.value_or(0);
      for (const OperatorShare& one : row.operators) {
        unseen += one.name == kOtherThreads ? one.share : 0;
      }
    }
    // A row that is mostly attention holds other work too, which the calls' own share leaves out.
    const auto attention = baseline->metric("attention_share");
    for (const auto& [kind, share] : own_kinds) {
      kinds[kind] +=
          kind == kAttentionKind && attention ? std::min(*attention / 100, share) : share;
    }
  }
  const char* on_average = count > 1 ? ", on average" : "";
  // Work of every kind may be on those threads, so no other share would be known.
  if (unseen > 0.05 * count) {
    return fmt::format(
        "For {} of the time{}, only other threads run operators. They are not broken down.",
        share_text(unseen / count), on_average);
  }
  std::vector<std::string> clauses;
  // The two largest, whether kinds or single rows.
  layers.erase(kSmallerRows);
  kinds.merge(layers);
  const auto sorted = by_size(kinds);
  for (const auto& [name, share] : sorted | std::views::take(2)) {
    const bool is_plural = name == kLinearKind || name == kConvolutionKind;
    clauses.push_back(clauses.empty()
                          ? fmt::format("{} take{} {} of the time",
                                        is_plural || name == kAttentionKind ? capitalised(name)
                                                                            : layer_text(name),
                                        is_plural ? "" : "s", share_text(share / count))
                          : fmt::format("{} {}", layer_text(name), share_text(share / count)));
  }
  if (clauses.size() < 2) {
    return "";
  }
  return fmt::format("{}{}.{}", join(clauses, ", and "), on_average,
                     idle > 0.05 * count
                         ? fmt::format(" The device waits for launches up to {} of the time.",
                                       share_text(idle / count))
                         : "");
}

std::vector<std::string> reason_lines(const Results& results) {
  constexpr std::size_t kMaxLines = 4;
  Comparisons explained;
  for (const Comparison& comparison : results.comparisons) {
    if (comparison.unexplained) {
      explained.push_back(&comparison);
    }
  }
  std::ranges::stable_sort(explained, std::greater(),
                           [](const Comparison* one) { return std::abs(std::log(one->speedup)); });
  const bool several =
      !results.cells.empty() && results.cells.front().workload != results.cells.back().workload;
  std::vector<std::string> lines;
  for (const Comparison* comparison : explained | std::views::take(kMaxLines)) {
    lines.push_back(reason_sentence(results, *comparison, several));
  }
  return lines;
}

std::string package_sentence(const Results& results) {
  std::vector<std::string> changes;
  for (const auto& [name, before] : results.cells.front().packages) {
    const auto& now = results.cells.back().packages;
    if (const auto after = now.find(name); after != now.end() && after->second != before) {
      changes.push_back(fmt::format("{} ({} to {})", name_text(name), name_text(before),
                                    name_text(after->second)));
    }
  }
  return changes.empty() ? "" : fmt::format("The builds differ in {}.", list_text(changes, "and"));
}

std::vector<Table> explanation_tables(const WorkloadView& workload) {
  std::vector<Table> tables;
  if (const CellResult* baseline = baseline_of(workload);
      baseline != nullptr && baseline->breakdown.size() > 1) {
    tables.push_back(breakdown_table(*baseline));
  }
  for (const Comparison* comparison : workload.comparisons) {
    if (!comparison->differences.empty()) {
      tables.push_back(differences_table(*comparison));
    }
  }
  return tables;
}

}  // namespace torchlap::detail
