#include "report/phrases.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "core/quantities.hpp"
#include "core/strings.hpp"
#include "core/unicode.hpp"

namespace torchlap::detail {
namespace {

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

std::string verdict_counts(const Standing& standing, Verdict lead, std::string_view baseline,
                           std::int64_t workloads) {
  constexpr std::array kWords{"faster", "slower", "the same", "unresolved"};
  constexpr std::array kLinks{"than", "than", "as", "against"};
  const auto first = static_cast<std::size_t>(lead);
  std::vector<std::string> counts{fmt::format("{} {} {} on {} of {}", kWords.at(first),
                                              kLinks.at(first), baseline, standing.count(lead),
                                              format_count(workloads, "workload"))};
  for (std::size_t i = 0; i < kWords.size(); ++i) {
    if (const std::int64_t count = standing.count(static_cast<Verdict>(i));
        i != first && count > 0) {
      counts.push_back(fmt::format("{} on {}", kWords.at(i), count));
    }
  }
  if (const std::int64_t rest = workloads - std::ssize(standing.comparisons); rest > 0) {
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

std::optional<std::string> attention_ceiling(double percent) {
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
