#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "results/finding.hpp"

// The pieces of an answer's sentences. Each is of bounded length, whatever the names hold.
namespace torchlap::detail {

/// One line, cut if it is long.
std::string name_text(std::string_view name);
/// "a, b or c", and past four "a, b, c or 9 more". The items are used as they are.
std::string list_text(std::vector<std::string> items, std::string_view conjunction);
/// The names of one or two workloads, or else "40 workloads (such as a)".
std::string workloads_text(const std::vector<std::string>& names);
/// "1.08x".
std::string rounded_speedup(double speedup);
/// The same, rounded up so that it still is a limit.
std::string speedup_limit(double speedup);
/// "1.08x (1.06 to 1.10)".
std::string speedup_with_interval(double speedup, const Interval& interval, bool paired);
/// "faster than a on 3 of 5 workloads, slower on 1 and not compared on 1". `lead` comes first.
std::string verdict_counts(const Standing& standing, Verdict lead, std::string_view baseline,
                           std::int64_t workloads);
/// A sentence on the budget that these unresolved comparisons need, or "" if that is not known.
std::string budget_advice(const Comparisons& unresolved);
/// Amdahl's law: "no kernel can give more than 1.06x". Nothing for a share that sets no limit.
std::optional<std::string> attention_ceiling(double percent);
/// With a space between those that are not empty.
std::string join_sentences(std::vector<std::string> sentences);

}  // namespace torchlap::detail
