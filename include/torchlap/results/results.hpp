#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "torchlap/core/params.hpp"

#include "torchlap/export.hpp"

namespace torchlap {

enum class Status : std::uint8_t {
  ok,
  skipped,  ///< It cannot run here.
  wrong,    ///< It computed something else.
  unused,   ///< The backend, or one of its parameters, took no effect.
  failed,   ///< It threw an exception.
  crashed,
  timeout,
  pending,  ///< The run stopped before this cell was finished.
};

enum class Verdict : std::uint8_t { faster, slower, same, unresolved };

/// The direction in which a metric improves.
enum class Better : std::uint8_t { higher, lower, neither };

/// What is set side by side to compare two backends.
enum class Pairing : std::uint8_t {
  automatic,  ///< Whole runs where they can resolve within the budget, and else calls.
  runs,       ///< Whole runs of one backend each.
  calls,      ///< Neighbouring attention calls of runs that alternate two kernels.
};

TORCHLAP_API std::string_view to_string(Status status);
TORCHLAP_API std::string_view to_string(Verdict verdict);
TORCHLAP_API std::string_view to_string(Better better);
TORCHLAP_API std::string_view to_string(Pairing pairing);

struct Metric {
  double value = 0;
  std::string unit{};
  Better better = Better::neither;

  bool operator==(const Metric&) const = default;
};

/// What one call of a pipeline spent in one stage.
struct StageTime {
  /// The path from the outermost stage, as in "denoise/step".
  std::string name{};
  double seconds = 0;
  /// How often the stage was entered.
  double count = 1;

  bool operator==(const StageTime&) const = default;
};

/// Observations of a backend's extra time over the baseline's, on attention calls that are alike.
struct CallStratum {
  /// "prefill", "decode", "attention" (calls that are not causal) or "planning".
  std::string part{};
  /// How many such calls, or plans, one run makes.
  std::int64_t count = 0;
  /// Extra nanoseconds inside a call.
  std::vector<std::int64_t> inside_ns{};
  /// Extra nanoseconds from its end to the start of the next. Empty for planning.
  std::vector<std::int64_t> after_ns{};

  bool operator==(const CallStratum&) const = default;
};

/// What the runs that alternated a backend's kernel with the baseline's showed.
struct PairedCalls {
  std::string baseline{};
  /// Pairs of such runs.
  std::int64_t crossovers = 0;
  /// An undisturbed run of the baseline, put together from the same calls.
  double baseline_s = 0;
  /// The typical difference between the log times of two like runs.
  double run_noise = 0;
  std::vector<CallStratum> strata{};

  bool operator==(const PairedCalls&) const = default;
};

/// Where a workload lies on a study's axes.
struct AxisPoint {
  /// The workload that it was made from.
  std::string workload{};
  /// A value for each axis, in the order of the axes.
  Params values{};

  bool operator==(const AxisPoint&) const = default;
};

/// One backend on one workload.
struct TORCHLAP_API CellResult {
  std::string workload{};
  std::string backend{};
  Params params{};
  Status status = Status::pending;
  std::string reason{};
  /// Seconds per call.
  std::vector<double> samples_s{};
  /// The round of each sample. Samples of one round were taken side by side.
  std::vector<std::int64_t> rounds{};
  /// The process launch of each sample. Empty when one process measured every backend.
  std::vector<std::int64_t> launches{};
  std::map<std::string, Metric> metrics{};
  /// Medians over the samples, in the order of first entry.
  std::vector<StageTime> stages{};
  /// Facts in words, such as the kernel that libtorch chose.
  std::map<std::string, std::string> notes{};
  std::vector<std::string> warnings{};
  /// The attention kernel that ran: for `native`, libtorch's choice where the check saw it. Empty
  /// if the backend has none.
  std::string kernel{};
  /// Set if the cell was paired by calls.
  std::optional<PairedCalls> paired_calls{};
  /// What decided the work of a timed cell, laid over the study's identity: the parameters that
  /// were read, and the dtype and threads that it really had. docs/identity.md lists the keys.
  Params identity{};
  /// Set if the study has axes.
  std::optional<AxisPoint> point{};

  std::optional<double> metric(const std::string& name) const;

  bool operator==(const CellResult&) const = default;
};

/// Bounds on an estimate. A missing end is unbounded.
struct Interval {
  std::optional<double> low{};
  std::optional<double> high{};

  bool operator==(const Interval&) const = default;
};

/// What a backend gains or loses in one part of the run.
struct PartCost {
  /// A CallStratum's part, or "after attention".
  std::string part{};
  /// Extra time as a share of the baseline's whole run. Below 0, the backend wins here.
  double extra = 0;
  /// Statistical bounds on `extra`.
  Interval interval{};

  bool operator==(const PartCost&) const = default;
};

/// One backend against the baseline, on one workload.
struct Comparison {
  std::string workload{};
  std::string baseline{};
  std::string backend{};
  bool paired = true;
  /// Above 1, the backend is faster than the baseline.
  double speedup = 1;
  Interval interval{};
  Verdict verdict = Verdict::unresolved;
  /// The ratio of mean times, in which a slow tail shows.
  double total_ratio = 1;
  /// Rounds, launches where processes were restarted, or pairs of calls.
  std::int64_t observations = 0;
  std::vector<std::string> warnings{};
  /// What gave the speedup: `runs` or `calls`.
  Pairing pairing = Pairing::runs;
  /// Where the difference comes from. Only pairing by calls can tell.
  std::vector<PartCost> parts{};
  /// While `unresolved`: the budget, in seconds, that is likely to bring a verdict. Missing where
  /// that is not known.
  std::optional<double> budget_needed_s{};

  bool operator==(const Comparison&) const = default;
};

/// A metric that the tables of a study show beside its times.
struct Column {
  std::string metric{};
  std::string title{};

  bool operator==(const Column&) const = default;
};

/// All that a study found. Every report is made from this alone.
struct TORCHLAP_API Results {
  std::string study{};
  /// False if the run stopped early and left cells `pending`.
  bool complete = false;
  Params environment{};
  /// Seconds that the pipeline took to load.
  std::optional<double> load_s{};
  /// False if the backends were measured apart, one process each.
  bool paired = true;
  /// The comparisons that share the 5% error rate, counted before timing.
  std::int64_t planned_comparisons = 1;
  /// When empty, tables show the rates of the pipeline's counters.
  std::vector<Column> columns{};
  std::vector<CellResult> cells{};
  std::vector<Comparison> comparisons{};
  std::vector<std::string> warnings{};
  /// Faults outside any cell, such as a report that could not be written.
  std::vector<std::string> errors{};
  /// Reports give each workload a row and not a table, as they do anyway past eight workloads.
  bool sweep = false;
  /// The settings and input files that decided the work. Empty in files of release 0.1.
  Params identity{};

  /// Throws Error if there is no such cell.
  const CellResult& cell(std::string_view workload, std::string_view backend) const;
  /// Throws Error if that backend was not compared on that workload.
  const Comparison& comparison(std::string_view workload, std::string_view backend) const;

  /// 0 if the study is complete, some cell is `ok` and the rest are `ok` or `skipped`; else 1.
  int exit_status() const;

  bool operator==(const Results&) const = default;
};

/// Works out each cell's time statistics and all comparisons from the samples. On each workload
/// the first cell that is `ok` is the baseline. The environment gets the dtype that the cells had.
TORCHLAP_API void analyse(Results& results);

/// Joins parts of one study. A workload is taken whole from one part, so no comparison spans two.
/// Throws InputError if the parts' identities differ, or two have finished one workload.
TORCHLAP_API Results merge(const std::vector<Results>& parts);

/// The text of results.json.
TORCHLAP_API std::string to_json(const Results& results);
/// Throws InputError with the file, place and cause.
TORCHLAP_API Results read_results(const std::filesystem::path& path);
/// Replaces the file whole or not at all. Throws Error.
TORCHLAP_API void write_results(const Results& results, const std::filesystem::path& path);

}  // namespace torchlap
