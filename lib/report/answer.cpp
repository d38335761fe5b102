#include "report/answer.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <iterator>
#include <tuple>
#include <utility>

#include "core/in_order.hpp"
#include "core/quantities.hpp"
#include "core/strings.hpp"
#include "report/caveats.hpp"
#include "report/explanations.hpp"
#include "report/losses.hpp"
#include "report/scaling.hpp"
#include "report/wording.hpp"
#include "results/finding.hpp"
#include "results/shards.hpp"
#include "results/slowdown.hpp"

namespace torchlap::detail {
namespace {

constexpr std::size_t kMaxWorkloadLines = 8;
/// Above this share of the time, in percent, the ceiling is too high to guide a choice.
constexpr double kMaxUsefulShare = 50;

using WorkloadGroup = std::vector<const WorkloadView*>;

void add_name(std::vector<std::string>& names, const std::string& backend) {
  if (std::string name = name_text(backend); std::ranges::find(names, name) == names.end()) {
    names.push_back(std::move(name));
  }
}

/// "a is", or "a and b are".
std::string subject_text(const std::vector<std::string>& names) {
  return list_text(names, "and") + (names.size() == 1 ? " is" : " are");
}

/// Words the finding on some workloads.
class Sentence {
 public:
  /// `where` is "" for the study, or else as in " for batch".
  Sentence(Scope scope, const std::set<std::string>& wrong, std::string where)
      : scope_(scope),
        finding_(assess(scope, wrong)),
        where_(std::move(where)),
        baseline_(finding_.baseline ? name_text(*finding_.baseline) : "the baseline") {}

  std::string text() const {
    switch (finding_.outcome) {
      case Outcome::untimed:
        return fmt::format("No answer{}: nothing was timed.", where_);
      case Outcome::uncompared:
        return uncompared();
      case Outcome::winner:
        return join_sentences({winner(), losses(), rivals(), bounds()});
      case Outcome::mixed:
        return join_sentences({mixed(), losses(), bounds()});
      case Outcome::unresolved:
        return join_sentences(
            {unresolved(), bounds(), budget_advice(finding_.contenders), ceiling()});
      case Outcome::unfinished:
        return fmt::format("No answer yet{}: some backends are still to be compared with {}.",
                           where_, baseline_);
      case Outcome::keep:
        break;
    }
    return join_sentences(
        {keep(), bounds(), loss_sentence(scope_, finding_.baseline.value_or("")), ceiling()});
  }

 private:
  std::string uncompared() const {
    const bool several = std::ranges::any_of(scope_, [](const WorkloadView* workload) {
      return std::ranges::count_if(workload->cells,
                                   [](const CellResult* cell) { return is_ranked(*cell); }) > 1;
    });
    if (several || !finding_.baseline) {
      return fmt::format("No verdict{}: the backends were timed, but not side by side.", where_);
    }
    const std::string time =
        scope_.size() == 1 ? metric_text(*baseline_of(*scope_.front()), "median_time") : "";
    const bool alone = std::ranges::all_of(
        scope_, [](const WorkloadView* workload) { return workload->cells.size() == 1; });
    return fmt::format("Nothing to compare{}: {} was timed, {}.", where_,
                       alone ? "one backend" : "only " + baseline_,
                       time.empty() ? "on " + format_count(finding_.timed, "workload")
                                    : fmt::format("at {} a run", time));
  }

  std::string winner() const {
    const Standing& best = finding_.leaders.front();
    std::vector<std::string> names;
    names.reserve(finding_.leaders.size());
    for (const Standing& leader : finding_.leaders) {
      names.push_back(name_text(leader.backend));
    }
    const std::string choice =
        names.size() == 1
            ? fmt::format("Use {}{}:", names.front(), where_)
            : fmt::format("Use {}{}; they cannot be told apart{}. {} is", list_text(names, "or"),
                          where_, scope_.size() == 1 ? "" : " overall", names.front());
    const std::string speedup = speedup_with_interval(
        best.overall.geometric_mean, best.overall.interval, best.comparisons.front()->paired);
    if (scope_.size() == 1) {
      return fmt::format("{} {} the speed of {}.", choice, speedup, baseline_);
    }
    if (count_verdicts(best.comparisons, Verdict::faster) == std::ssize(scope_)) {
      return fmt::format("{} faster than {} on {}, {} overall.", choice, baseline_,
                         where_.empty() ? "every workload" : "each", speedup);
    }
    return fmt::format(
        "{} {}; {} overall.", choice,
        verdict_counts(best.comparisons, Verdict::faster, baseline_, std::ssize(scope_)), speedup);
  }

  /// What the leaders that the sentence names cost.
  std::string losses() const {
    constexpr std::size_t kMaxNamed = 4;
    std::vector<std::string> sentences;
    for (std::size_t i = 0; i < std::min(finding_.leaders.size(), kMaxNamed); ++i) {
      sentences.push_back(loss_sentence(scope_, finding_.leaders[i].backend));
    }
    return join_sentences(std::move(sentences));
  }

  std::string rivals() const {
    if (finding_.contenders.empty()) {
      return "";
    }
    return join_sentences({fmt::format("{} unresolved, and could be faster still.", contenders()),
                           budget_advice(finding_.contenders)});
  }

  std::string mixed() const {
    const Standing& leader = finding_.leaders.front();
    return fmt::format(
        "No backend is known to win everywhere: {} is {}.", name_text(leader.backend),
        verdict_counts(leader.comparisons, Verdict::faster, baseline_, std::ssize(scope_)));
  }

  std::string contenders() const {
    std::vector<std::string> names;
    for (const Comparison* comparison : finding_.contenders) {
      add_name(names, comparison->backend);
    }
    return subject_text(names);
  }

  std::string unresolved() const {
    const Comparison& top = *finding_.contenders.front();
    const auto workload = std::ranges::find(scope_, top.workload, &WorkloadView::name);
    if (workload != scope_.end() && unfair_work(**workload, top)) {
      return fmt::format("No answer{}: {} and {} did unequal work.", where_, baseline_,
                         name_text(top.backend));
    }
    std::set<std::string_view> open;
    for (const Comparison* comparison : finding_.contenders) {
      open.insert(comparison->workload);
    }
    const std::string opening =
        fmt::format("No answer yet{}: {} unresolved{}", where_, contenders(),
                    scope_.size() == 1 || !where_.empty()
                        ? ""
                        : fmt::format(" on {} of {} workloads", open.size(), scope_.size()));
    if (top.interval.high) {
      // Two limits would seem to contradict each other.
      return ceiling().empty() ? fmt::format("{}, and could be up to {} the speed of {}.", opening,
                                             speedup_limit(*top.interval.high), baseline_)
                               : opening + ".";
    }
    return fmt::format("{}, with too few {}observations for an interval.", opening,
                       top.paired ? "" : "unpaired ");
  }

  std::string keep() const {
    const std::string_view which = finding_.excludes_lossy    ? " of the required quality"
                                   : finding_.excludes_faulty ? " that works"
                                                              : "";
    const std::string extent = finding_.timed == std::ssize(scope_)
                                   ? ""
                                   : fmt::format(" on the {} of {} workloads that were timed",
                                                 finding_.timed, scope_.size());
    if (finding_.choice && finding_.most_unresolved > 1) {
      return fmt::format(
          "Keep {}{}: no backend here{} is more than {} as fast{}, which is no gain worth having.",
          baseline_, where_, which, speedup_limit(finding_.most_unresolved), extent);
    }
    return finding_.choice
               ? fmt::format("Keep {}{}: nothing{} is faster{}.", baseline_, where_, which, extent)
               : fmt::format("No winner{}: nothing{} is faster than {}{}.", where_, which,
                             baseline_, extent);
  }

  /// What is known of the comparisons by calls that have no verdict. More time may never give one.
  std::string bounds() const {
    std::vector<std::string> names;
    double furthest = 0;
    for (const Comparison* comparison : finding_.bounded_by_calls) {
      const auto& [low, high] = comparison->interval;
      furthest = std::max({furthest, 1 - low.value_or(1), high.value_or(1) - 1});
      add_name(names, comparison->backend);
    }
    if (names.empty()) {
      return "";
    }
    return fmt::format("{} within {:.0f}% of {}{}.", subject_text(names), std::ceil(100 * furthest),
                       baseline_, scope_.size() == 1 ? "" : " where there is no verdict");
  }

  std::string ceiling() const {
    const double share = finding_.attention_share.value_or(0);
    const std::optional<std::string> limit = gain_ceiling(share);
    if (!limit || share > kMaxUsefulShare) {
      return "";
    }
    // An interval says more if it is below the ceiling, or of a backend that the ceiling is not
    // for.
    if (!finding_.contenders.empty()) {
      const Comparison& top = *finding_.contenders.front();
      if ((top.interval.high && *top.interval.high <= 100 / (100 - share)) ||
          !is_bounded_by_attention(scope_, top)) {
        return "";
      }
    }
    return fmt::format("Attention is {}{:.2g}% of the time, so {}.",
                       finding_.timed > 1 ? "at most " : "", share, *limit);
  }

  Scope scope_;
  Finding finding_;
  std::string where_;
  std::string baseline_;
};

/// The workloads that call for the same choice, in the order of first appearance.
std::vector<WorkloadGroup> group_by_choice(Scope all, const std::set<std::string>& wrong) {
  using Choice = std::tuple<Outcome, std::optional<std::string>, std::set<std::string>>;
  InOrder<Choice, WorkloadGroup> by_choice;
  for (std::size_t i = 0; i < all.size(); ++i) {
    const Finding finding = assess(all.subspan(i, 1), wrong);
    std::set<std::string> winners;
    for (const Standing& leader : finding.leaders) {
      winners.insert(leader.backend);
    }
    by_choice[{finding.outcome, finding.baseline, winners}].push_back(all[i]);
  }
  std::vector<WorkloadGroup> groups(by_choice.size());
  std::ranges::transform(by_choice, groups.begin(), [](const auto& entry) { return entry.second; });
  return groups;
}

std::string group_line(Scope group, const std::set<std::string>& wrong) {
  std::vector<std::string> names(group.size());
  std::ranges::transform(group, names.begin(), &WorkloadView::name);
  return Sentence(group, wrong, " for " + workloads_text(names)).text();
}

/// What to use on each workload, unless that is the same on all. Many workloads share a line for
/// each choice, the commonest first.
std::vector<std::string> workload_lines(Scope all, const std::set<std::string>& wrong) {
  std::vector<WorkloadGroup> groups = group_by_choice(all, wrong);
  if (groups.size() < 2) {
    return {};
  }
  if (all.size() <= kMaxWorkloadLines) {
    groups.clear();
    for (const WorkloadView* workload : all) {
      groups.push_back({workload});
    }
  }
  std::ranges::stable_sort(groups, std::greater(), std::ranges::size);
  std::vector<std::string> lines;
  std::int64_t rest = std::ssize(all);
  for (std::size_t i = 0; i < std::min(groups.size(), kMaxWorkloadLines); ++i) {
    lines.push_back(group_line(groups[i], wrong));
    rest -= std::ssize(groups[i]);
  }
  if (rest > 0) {
    lines.push_back(fmt::format("The tables have the other {}.", format_count(rest, "workload")));
  }
  return lines;
}

Answer choice_answer(const Results& results, const std::vector<WorkloadView>& workloads) {
  WorkloadGroup all(workloads.size());
  std::ranges::transform(workloads, all.begin(), [](const WorkloadView& one) { return &one; });
  const std::set<std::string> wrong = barred_backends(results);
  Answer answer{.headline = Sentence(all, wrong, "").text(),
                .lines = winner_changes(workloads, wrong)};
  std::ranges::move(workload_lines(all, wrong), std::back_inserter(answer.lines));
  std::ranges::move(trade_lines(results, all), std::back_inserter(answer.lines));
  if (assess(all, wrong).outcome != Outcome::winner) {
    answer.lines.push_back(time_sentence(all));
  }
  return answer;
}

/// How many slower workloads get a line of their own, and how many faster ones.
constexpr std::size_t kMaxChangeLines = 4;

/// What is known where there is no verdict. A gate can pass without one, so it says what it rests
/// on.
std::string unresolved_opening(const Results& results, const Comparisons& comparisons) {
  if (!results.environment.contains(kGateKey)) {
    return comparisons.size() == 1 ? "No verdict" : "No verdict on any workload";
  }
  const std::optional<double> percent = parse_real(results.environment.get(kGateKey, ""));
  const auto is_ruled_out = [&](const Comparison* comparison) {
    return percent && judge_slowdown(*comparison, *percent / 100) == Slowdown::ruled_out;
  };
  return std::ranges::all_of(comparisons, is_ruled_out)
             ? fmt::format("No slowdown past {:g}%", *percent)
             : (comparisons.size() == 1 ? "An estimate only" : "Estimates only");
}

/// `where` is "", or as in " on batch".
std::string change_sentence(const Results& results, const Comparison& comparison,
                            const std::string& where) {
  constexpr std::array kOpenings{"The new build is faster", "The new build is slower", "No change"};
  return fmt::format(
      "{}{}: {} the speed of the old.",
      comparison.verdict == Verdict::unresolved
          ? unresolved_opening(results, {&comparison})
          : kOpenings.at(static_cast<std::size_t>(comparison.verdict)),
      where, speedup_with_interval(comparison.speedup, comparison.interval, comparison.paired));
}

std::string change_headline(const Results& results, const Comparisons& all,
                            std::int64_t workloads) {
  if (workloads == 1) {
    return change_sentence(results, *all.front(), "");
  }
  for (const Verdict verdict : {Verdict::slower, Verdict::faster, Verdict::same}) {
    if (count_verdicts(all, verdict) > 0) {
      return fmt::format("The new build is {}.",
                         verdict_counts(all, verdict, "the old", workloads));
    }
  }
  const auto [lowest, highest] = std::ranges::minmax(all, {}, &Comparison::speedup);
  return fmt::format("{}. The {}estimates put the new build at {} to {} the speed of the old.",
                     unresolved_opening(results, all), lowest->paired ? "" : "unpaired ",
                     rounded_speedup(lowest->speedup), rounded_speedup(highest->speedup));
}

/// The largest changes first.
void add_change_lines(std::vector<std::string>& lines, const Results& results,
                      Comparisons changed) {
  std::ranges::stable_sort(changed, std::greater(), [](const Comparison* comparison) {
    return std::abs(std::log(comparison->speedup));
  });
  changed.resize(std::min(changed.size(), kMaxChangeLines));
  for (const Comparison* comparison : changed) {
    lines.push_back(
        change_sentence(results, *comparison, " on " + name_text(comparison->workload)));
  }
}

/// Between two builds the question is what changed, and not which to use. Slowdowns come first.
Answer change_answer(const Results& results, std::int64_t workloads) {
  Comparisons all(results.comparisons.size());
  std::ranges::transform(results.comparisons, all.begin(),
                         [](const Comparison& one) { return &one; });
  Answer answer{.headline = change_headline(results, all, workloads)};
  if (barred_backends(results).contains(all.front()->backend)) {
    answer.lines.push_back(
        std::exchange(answer.headline, "The new build gives wrong results, whatever its speed."));
  }
  if (workloads > 1) {
    add_change_lines(answer.lines, results, with_verdict(all, Verdict::slower));
    add_change_lines(answer.lines, results, with_verdict(all, Verdict::faster));
  }
  return answer;
}

}  // namespace

Answer answer_of(const Results& results, const std::vector<WorkloadView>& workloads) {
  const bool between_builds = results.compares_builds && !results.comparisons.empty();
  Answer answer = between_builds ? change_answer(results, std::ssize(workloads))
                                 : choice_answer(results, workloads);
  std::ranges::move(reason_lines(results), std::back_inserter(answer.lines));
  if (between_builds) {
    answer.lines.push_back(package_sentence(results));
  }
  std::erase(answer.lines, "");
  if (is_sharded(results)) {
    answer.headline.insert(0, fmt::format("This is only shard {} of the study; merge joins them. ",
                                          name_text(results.environment.get("shard", ""))));
  }
  if (!results.complete) {
    answer.headline.insert(0, "The run is not complete. ");
  }
  answer.faults = fault_lines(results, workloads.size());
  answer.notes = caveat_lines(workloads, between_builds);
  return answer;
}

}  // namespace torchlap::detail
