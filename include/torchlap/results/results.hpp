#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "torchlap/core/params.hpp"
#include "torchlap/results/breakdown.hpp"

#include "torchlap/export.hpp"

namespace torchlap {

/// How a cell ended. Only one that is `ok` or `too_lossy` is compared.
enum class Status : std::uint8_t {
  ok,         ///< It was timed, and failed no check.
  skipped,    ///< It cannot run here.
  wrong,      ///< It computed something else.
  unused,     ///< The backend, or one of its parameters, took no effect.
  failed,     ///< It threw an exception.
  crashed,    ///< Its worker process died, or the device stopped working.
  timeout,    ///< One call, or the load, took longer than a worker is allowed.
  pending,    ///< The run stopped before this cell was finished.
  too_lossy,  ///< It was timed, but is past the quality bar. It is never chosen, and fails no run.
};

/// What a comparison's interval says about a backend against the baseline.
enum class Verdict : std::uint8_t {
  faster,     ///< The whole interval is a gain of more than 1%, and it is not `same`.
  slower,     ///< The whole interval is a loss of more than 1%, and it is not `same`.
  same,       ///< The whole interval is within 2% of no change.
  unresolved  ///< The interval is too wide to tell, or there is none.
};

/// The direction in which a metric improves.
enum class Better : std::uint8_t {
  higher,  ///< As for a rate.
  lower,   ///< As for a time or a size.
  neither  ///< It describes the work, as a count of tokens does.
};

/// What is set side by side to compare two backends.
enum class Pairing : std::uint8_t {
  automatic,  ///< Whole runs where they can resolve within the budget, and else calls.
  runs,       ///< Whole runs of one backend each.
  calls,      ///< The swapped calls of whole runs, with the work that both share as the clock.
};

/// The enumerator's name, as results.json has it.
TORCHLAP_API std::string_view to_string(Status status);
/// The enumerator's name, as results.json has it.
TORCHLAP_API std::string_view to_string(Verdict verdict);
/// The enumerator's name, as results.json has it.
TORCHLAP_API std::string_view to_string(Better better);
/// "auto", "runs" or "calls", as `--pairing` takes them.
TORCHLAP_API std::string_view to_string(Pairing pairing);

/// One figure of a cell, such as a time, a rate or a size.
struct Metric {
  /// In `unit`.
  double value = 0;
  /// As in "s" or "1/s". Empty for a plain number.
  std::string unit{};
  /// Whether a rise is a gain or a loss.
  Better better = Better::neither;

  /// Exact equality of every field.
  bool operator==(const Metric&) const = default;
};

/// A reason to doubt some figures, as text. Any string converts to it.
struct Warning : std::string {
  /// With no `its_kind`, only the same text is of its kind.
  Warning(std::string text, std::string its_kind = "")
      : std::string(std::move(text)), kind(std::move(its_kind)) {}
  /// From a literal.
  Warning(const char* text) : std::string(text) {}

  /// Shared by warnings that differ only in their figures, which a report then shows once.
  std::string kind;
};

/// What one call of a pipeline spent in one stage.
struct StageTime {
  /// The path from the outermost stage, as in "denoise/step".
  std::string name{};
  /// Summed over the times that the stage was entered, with the stages inside it.
  double seconds = 0;
  /// How often the stage was entered.
  double count = 1;

  /// Exact equality of every field.
  bool operator==(const StageTime&) const = default;
};

/// What a backend took longer than the baseline in one part of the run.
struct PartRounds {
  /// "prefill", "decode", "attention" (calls that are not causal), "planning" or "after attention".
  /// For a swap, its target with the sizes of a call, or "after the calls".
  std::string part{};
  /// For each round, the extra time as a share of the baseline's run, at one speed of the machine.
  std::vector<double> extra{};

  /// Exact equality of every field.
  bool operator==(const PartRounds&) const = default;
};

/// What the rounds in which calls were timed showed of a backend.
struct PairedCalls {
  /// The backend that it was compared with.
  std::string baseline{};
  /// The median seconds of the baseline's runs in those rounds.
  double baseline_s = 0;
  /// How many such calls and plans one run makes.
  std::int64_t calls = 0;
  /// The extra time in each part of the run. The parts add up to the whole difference.
  std::vector<PartRounds> parts{};
  /// For each round, the time of the backend's run over that of the baseline's.
  std::vector<double> run_ratios{};
  /// How far the difference moves, as a share of the run, when a slice is left out of the clock.
  double clock_doubt = 0;
  /// The observations, as JSON, of a release that mixed two kernels in one run. If this is set,
  /// `baseline` is the only other field that is, and the stored comparison is kept.
  std::string mixed_runs{};
  /// The operators or layers whose calls were timed. Empty for attention.
  std::string target{};

  /// Exact equality of every field.
  bool operator==(const PairedCalls&) const = default;
};

/// Where a workload lies on a study's axes.
struct AxisPoint {
  /// The name of the workload that it was made from.
  std::string workload{};
  /// A value for each axis, in the order of the axes.
  Params values{};

  /// Exact equality of every field.
  bool operator==(const AxisPoint&) const = default;
};

/// A summary of one output tensor, small enough to store, from which a gate tells whether a later
/// run computed the same. docs/reference/ci-gates.md has the method.
struct OutputFingerprint {
  /// The output's dtype and sizes, as in "Float[2, 50257]".
  std::string type{};
  /// Of floats and pixels: the root mean square of the values.
  double size = 0;
  /// Of floats and pixels: random projections. The distance between two sketches estimates the root
  /// mean square of the difference between their outputs.
  std::vector<double> sketch{};
  /// Of whole numbers and text: a digest of every value.
  std::string digest{};
  /// The relative error that rounding explains, in the precision that the cell ran in.
  double tolerance = 0;
  /// Exact equality of every field.
  bool operator==(const OutputFingerprint&) const = default;
};

/// The error that one layer added to the baseline's inputs, in its worst call and row.
struct LayerError {
  /// Its path, as in "model.layers.4.mlp".
  std::string layer{};
  /// Relative to the row's length.
  double error = 0;
  /// What rounding explains there.
  double limit = 0;

  /// Exact equality of every field.
  bool operator==(const LayerError&) const = default;
};

/// A small piece of an output that differs from the baseline's, for people to look at.
struct Excerpt {
  /// The output's name.
  std::string output{};
  /// Whether the two sides are PNG files, in hexadecimal digits. Else they are text.
  bool is_image = false;
  /// Of text: the end of what both begin with.
  std::string shared{};
  /// The baseline's, from where they part.
  std::string baseline{};
  /// The cell's, from where they part.
  std::string own{};

  /// Exact equality of every field.
  bool operator==(const Excerpt&) const = default;
};

/// One backend on one workload.
struct TORCHLAP_API CellResult {
  /// The workload's name, with its values on any axes, as in "chat batch=4".
  std::string workload{};
  /// The backend's name. A second use of one name in a study is `NAME#2`.
  std::string backend{};
  /// The workload's parameters, with the backend's laid over them.
  Params params{};
  /// Trust the cell's times only if this is `ok`.
  Status status = Status::pending;
  /// Why the status is not `ok`, for people to read.
  std::string reason{};
  /// Seconds per call, one value for each round that the cell took part in.
  std::vector<double> samples_s{};
  /// The round of each sample, so as long as `samples_s`. Samples of one round were taken side by
  /// side.
  std::vector<std::int64_t> rounds{};
  /// The process launch of each sample. Empty when one process measured every backend.
  std::vector<std::int64_t> launches{};
  /// By name, as "median_time": time statistics, what probes measured and the pipeline's own
  /// figures.
  std::map<std::string, Metric> metrics{};
  /// Medians over the samples, in the order of first entry.
  std::vector<StageTime> stages{};
  /// Facts in words, such as the kernel that libtorch chose.
  std::map<std::string, std::string> notes{};
  /// Reasons to doubt the cell's figures. They do not change its status.
  std::vector<Warning> warnings{};
  /// The attention kernel that ran: for `native`, libtorch's choice where the check saw it. Empty
  /// if the backend has none.
  std::string kernel{};
  /// Set if the cell was paired by calls.
  std::optional<PairedCalls> paired_calls{};
  /// What decided the work of a timed cell, laid over the study's identity: the parameters that
  /// were read, and the dtype and threads that it really had. docs/reference/identity.md lists the
  /// keys.
  Params identity{};
  /// Set if the study has axes.
  std::optional<AxisPoint> point{};
  /// The checked run's outputs, by name. Empty if they were not checked, or vary from run to run.
  std::map<std::string, OutputFingerprint> outputs{};
  /// Whether the backend is known to be nothing but `kernel` and `params`, and a run showed no
  /// attention outside that kernel.
  bool kernel_alone = false;
  /// Whether inputs that should vary held one value throughout, which weakens the check.
  bool constant_inputs = false;
  /// Whether its calls were timed without their launch gaps.
  bool without_launch_gaps = false;
  /// Whether it ran on a second copy of the weights, made for its dtype.
  bool second_copy = false;
  /// Whether it is `crashed` because a user, a job scheduler or the system killed its worker.
  bool killed = false;
  /// Whether it differs from the baseline by more than rounding, and was timed because the study
  /// has a quality bar.
  bool differs = false;
  /// Whether it ran in a coarser precision than the baseline.
  bool coarser = false;
  /// Whether the pipeline returned nothing that could be checked.
  bool no_outputs = false;
  /// Whether each output held one value throughout, which checks nothing.
  bool constant_outputs = false;
  /// In the order of the run. Empty if its layers were not compared.
  std::vector<LayerError> layers{};
  /// Where its texts, tokens or images differ from the baseline's.
  std::vector<Excerpt> excerpts{};
  /// Where the time of a run goes, the largest row first. A baseline has one, and with
  /// `StudyOptions::explain` every cell has.
  std::vector<BreakdownRow> breakdown{};
  /// Set if its difference from the baseline was explained.
  std::optional<Explanation> explanation{};
  /// The versions of the Python packages that had been imported.
  std::map<std::string, std::string> packages{};

  /// The value of one of `metrics`, or nothing if the cell lacks it.
  std::optional<double> metric(const std::string& name) const;

  /// Exact equality of every field.
  bool operator==(const CellResult&) const = default;
};

/// What a backend gains or loses in one part of the run.
struct PartCost {
  /// As in `PartRounds::part`.
  std::string part{};
  /// Extra time as a share of the baseline's whole run. Below 0, the backend wins here.
  double extra = 0;
  /// Statistical bounds on `extra`.
  Interval interval{};

  /// Exact equality of every field.
  bool operator==(const PartCost&) const = default;
};

/// One backend against the baseline, on one workload.
struct Comparison {
  /// As in `CellResult::workload`.
  std::string workload{};
  /// The workload's first backend that is `ok`, which need not be the study's first.
  std::string baseline{};
  /// The one that the speedup and the verdict are about.
  std::string backend{};
  /// False if the two were not sampled side by side, so that a drift of the machine does not
  /// cancel.
  bool paired = true;
  /// The baseline's time over the backend's, so above 1 the backend is faster. Paired by runs, it
  /// is the median of the observations' ratios, or `total_ratio` where slow calls make that worse.
  double speedup = 1;
  /// Bounds on `speedup`, at 95% confidence for all of the study's planned comparisons together.
  /// Both ends are missing with too few observations, or where a warning says "no verdict".
  Interval interval{};
  /// It follows from `interval`, and not from `speedup`.
  Verdict verdict = Verdict::unresolved;
  /// The baseline's mean time over the backend's, in which a slow tail shows.
  double total_ratio = 1;
  /// Rounds, or launches where processes were restarted.
  std::int64_t observations = 0;
  /// Reasons to doubt it, such as noise, drift, a slow tail or unequal work.
  std::vector<Warning> warnings{};
  /// What gave the speedup: `runs` or `calls`.
  Pairing pairing = Pairing::runs;
  /// Where the difference comes from. Only pairing by calls can tell.
  std::vector<PartCost> parts{};
  /// While `unresolved`: the budget, in seconds, that is likely to bring a verdict. Missing where
  /// that is not known, is impractical, or could show no gain worth having.
  std::optional<double> budget_needed_s{};
  /// From the backend's `CellResult::explanation`.
  std::vector<LayerDifference> differences{};
  /// If it has one: the extra time that `speedup` means, less that of `differences`, as a share of
  /// the baseline's run.
  std::optional<double> unexplained{};

  /// Exact equality of every field.
  bool operator==(const Comparison&) const = default;
};

/// A metric that the tables of a study show beside its times.
struct Column {
  /// A key of `CellResult::metrics`.
  std::string metric{};
  /// The column's heading.
  std::string title{};

  /// Exact equality of every field.
  bool operator==(const Column&) const = default;
};

/// All that a study found. Every report is made from this alone.
struct TORCHLAP_API Results {
  /// The name that the Study or Recorder was given.
  std::string study{};
  /// False if the run stopped early. A shard is complete once its own workloads are, and the key
  /// "shard" of `environment` says which it is.
  bool complete = false;
  /// Where and how it ran: the machine, device, versions and settings, and each `Study::fact`.
  Params environment{};
  /// Seconds that the pipeline took to load.
  std::optional<double> load_s{};
  /// False if the backends were not sampled side by side, as with one process each.
  bool paired = true;
  /// The comparisons that share the 5% error rate, counted before timing.
  std::int64_t planned_comparisons = 1;
  /// When empty, tables show the rates of the pipeline's counters.
  std::vector<Column> columns{};
  /// Workload by workload, each in the order of the backends.
  std::vector<CellResult> cells{};
  /// One for each cell that is `ok`, other than its workload's baseline. `analyse` makes them.
  std::vector<Comparison> comparisons{};
  /// About the study as a whole. Unlike `errors`, they do not change `exit_status`.
  std::vector<std::string> warnings{};
  /// Faults outside any cell, such as a report that could not be written.
  std::vector<std::string> errors{};
  /// Reports give each workload a row and not a table, as they do anyway past eight workloads.
  bool sweep = false;
  /// The settings and input files that decided the work. Empty in files of release 0.1.
  Params identity{};
  /// Whether the two backends are an old and a new build, and the answer is what changed.
  bool compares_builds = false;
  /// As `StudyOptions::quality`. `analyse` holds the cells to it.
  std::string quality{};

  /// The backend that the answer says to use or keep on a workload, or nothing if it names none.
  /// Throws Error if there is no such workload.
  std::optional<std::string> choice(std::string_view workload) const;
  /// Finds a cell by its two names. Throws Error if there is none.
  const CellResult& cell(std::string_view workload, std::string_view backend) const;
  /// Finds a backend's comparison with the baseline. Throws Error if it was not compared on that
  /// workload, as the baseline itself never is.
  const Comparison& comparison(std::string_view workload, std::string_view backend) const;

  /// 0 if the study is complete with no `errors`, some cell is `ok` and the rest are `ok`,
  /// `too_lossy` or `skipped`; else 1.
  int exit_status() const;

  /// Exact equality of every field.
  bool operator==(const Results&) const = default;
};

/// Works out each cell's time statistics and all comparisons from the samples. On each workload
/// the first cell that is `ok` is the baseline. The environment gets the dtype that the cells had.
/// Cells past the `quality` bar become `too_lossy`. A comparison from `PairedCalls::mixed_runs`
/// stays as it is. Throws InputError if a compared cell has fewer `rounds` than samples.
TORCHLAP_API void analyse(Results& results);

/// Joins parts of one study. A workload is taken whole from one part, so no comparison spans two.
/// Throws InputError for no parts, if their names, pairing or identities differ, or if two have
/// finished one workload.
TORCHLAP_API Results merge(const std::vector<Results>& parts);

/// The text of results.json.
TORCHLAP_API std::string to_json(const Results& results);
/// Reads a results.json of this release or an earlier one. If a later run into its folder failed to
/// start, `errors` says so. Throws InputError with the file, place and cause.
TORCHLAP_API Results read_results(const std::filesystem::path& path);
/// Writes `to_json(results)`, replacing the file whole or not at all. Throws Error.
TORCHLAP_API void write_results(const Results& results, const std::filesystem::path& path);

}  // namespace torchlap
