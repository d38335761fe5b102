#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "torchlap/attention/kernel.hpp"

#include "torchlap/core/seconds.hpp"
#include "torchlap/export.hpp"

namespace torchlap::attention {

/// What a kernel claims. Other cases are skipped, as are those that it declines with Unsupported.
struct Support {
  /// Of the query, key and value.
  std::vector<at::ScalarType> dtypes{at::kFloat, at::kHalf, at::kBFloat16};
  /// The head sizes of queries, keys and values. Empty for any.
  std::vector<std::int64_t> head_dims{};
  /// Any `Problem::mask`, and so padded batches in a dense layout.
  bool masks = true;
  /// Floating-point masks, which are added to the scores.
  bool additive_masks = true;
  /// Zeros for a query that sees no key.
  bool empty_rows = true;
  /// Causal attention as `Causal::top_left` aligns it.
  bool top_left = true;
  /// Causal attention as `Causal::bottom_right` aligns it.
  bool bottom_right = true;
  /// Sliding windows: `Problem::window` above 0.
  bool windows = true;
  /// Fewer heads for keys and values than for queries.
  bool grouped_heads = true;
  /// A scale other than 1 / sqrt(head_dim).
  bool custom_scale = true;
  /// More keys than queries, or fewer.
  bool unequal_lengths = true;
  /// Values whose head size is not the keys'.
  bool value_dim = true;
  /// Inputs that are not contiguous, though each head is.
  bool strided = true;
  /// Inputs whose last stride is not 1.
  bool strided_heads = true;
  /// Repeats agree bit for bit. Without it, each need only be right.
  bool deterministic = true;

  /// Scores near +180 and -180.
  bool large_logits = true;
  /// Products of a query and a key that are past fp16's range before the scale.
  bool huge_products = true;
  /// Scores that are past it after the scale.
  bool huge_logits = true;
  /// Scores that rise or fall along the keys, by up to 256.
  bool logit_ramps = true;
  /// Queries that match the keys at their own position.
  bool diagonal_logits = true;
  /// Queries, keys or values past fp16's range; in fp16, values near its end.
  bool huge_values = true;
  /// Values scaled by 2^-30, or by 2^-8 in fp16.
  bool tiny_values = true;
  /// Keys and values whose mean is far from 0.
  bool offset_values = true;
  /// Values that grow with the root of their key's position.
  bool growing_values = true;
  /// Single keys, channels and values that are far larger than the rest.
  bool outliers = true;
  /// Inputs that are constant, or zeros in whole or in part.
  bool degenerate_values = true;
  /// Large values at keys that no query sees.
  bool hidden_values = true;
  /// Additive masks that hide a key with the dtype's lowest value.
  bool lowest_masks = true;
  /// Additive masks that move whole rows by up to 20,000.
  bool large_biases = true;
  /// Masks that hide whole tiles between those that they leave in.
  bool sparse_masks = true;
  /// Masks that are not contiguous.
  bool strided_masks = true;
  /// Masks of more than 2^24 elements.
  bool large_masks = true;
  /// Keys and values with a stride of 0 between heads or sequences.
  bool expanded = true;
  /// Inputs whose address is no multiple of 16 bytes.
  bool unaligned = true;
  /// Head sizes below 32.
  bool small_heads = true;
  /// Block sizes that are no power of two.
  bool odd_pages = true;
  /// More than 2,051 queries or keys.
  bool long_sequences = true;
  /// More than 128 sequences times heads.
  bool large_batches = true;

  /// Capped scores. It counts only where `Features::softcap` is set too.
  bool softcap = true;
  /// Attention sinks. It counts only where `Features::sinks` is set too.
  bool sinks = true;
  /// Writing `Problem::log_sum_exp`. It counts only where `Features::log_sum_exp` is set too.
  bool log_sum_exp = true;
  /// `Problem::ahead`. It counts only where `Features::two_sided_windows` is set too.
  bool two_sided_windows = true;

  /// More than 65,535 sequences or heads, which is the limit of a side of a CUDA grid.
  bool huge_batches = true;
  /// A scale of 0, or below.
  bool odd_scales = true;
  /// A block table, offsets, lengths, sinks or a log-sum-exp that is not contiguous.
  bool strided_indices = true;
  /// NaN in the pages that lie wholly before a window.
  bool freed_pages = true;
  /// An incoming gradient that is not contiguous.
  bool strided_gradients = true;
  /// The gradient of an additive mask.
  bool bias_gradients = true;
  /// The gradient of the sinks, and the one that a log-sum-exp passes back.
  bool feature_gradients = true;
};

/// The names of the `bool` members of Support.
TORCHLAP_API std::vector<std::string> claim_names();
/// The support with one of those set to false. Throws InputError for another name.
TORCHLAP_API Support without(Support support, const std::string& name);

/// Which cases `check_conformance` runs, where, and how strictly.
struct ConformanceOptions {
  /// Where the kernel's inputs are made.
  at::Device device = at::kCPU;
  /// By default every claim, so that a kernel is tested on all that it does not decline.
  Support support{};
  /// Chooses the suite's random shapes and values.
  std::uint64_t seed = 0;
  /// Also checks the gradient of every input.
  bool gradients = false;
  /// Lines to run in place of the seeded suite, as a failure prints them, or paths of saved calls.
  /// A line may hold several cases, joined by " then ".
  std::vector<std::string> cases{};
  /// Given to the kernel with every problem.
  Params params{};
  /// The run stops at this many failures.
  std::int64_t max_failures = 3;
  /// Called with each case's line before the kernel is, for a record of what crashed it.
  std::function<void(const std::string&)> before_case{};
  /// Adds the cases with offsets past 2^31, and lets those in `cases` pass 2^28 elements. One that
  /// would not fit in the device's free memory is skipped.
  bool large = false;
  /// The relative RMS error that a lossy kernel may have in each case, from 0 up to 1. A parameter
  /// "tolerance" takes its place. NaN, and an output near that of a known mistake, still fail.
  std::optional<double> tolerance{};
  /// Until this time has passed in all, the suite is followed by those of further seeds.
  Seconds budget{};
  /// Whether these lines fail when a new process runs them. With it, the earlier cases
  /// that a fault depends on are searched for, and go into `Failure::shrunk`.
  std::function<bool(const std::vector<std::string>&)> fail_in_new_process{};
};

/// A case that a kernel got wrong, with the smallest case that shows the same fault.
struct Failure {
  /// The check that failed: "values", "NaN in an attended value", "repeats" and so on.
  std::string check{};
  /// The line of the case that first failed.
  std::string found{};
  /// The line of the smallest case found to fail the same check, after any earlier case that the
  /// fault seems to depend on. `ConformanceOptions::cases` takes it.
  std::string shrunk{};
  /// The worst element of the shrunk case, or what was thrown.
  std::string detail{};
  /// As in "matches attention without the mask". Empty if it is no known mistake.
  std::string cause{};
  /// The relative RMS error of the shrunk case, where a finite output was too far off.
  std::optional<double> error{};
  /// What the shrunk case needs, among `claim_names()`.
  std::vector<std::string> claims{};

  /// Whether a tolerance could be all that the kernel lacks.
  bool may_be_loss() const { return error && cause.empty() && check == "values"; }
};

/// How much of the suite's space lay in cases that passed.
struct Coverage {
  /// Of the values of two factors, such as a head size and a view.
  std::int64_t pairs = 0;
  /// Those of `pairs` that were in one case.
  std::int64_t pairs_met = 0;
  /// Of the kinds of three factors that choose a kernel's path.
  std::int64_t triples = 0;
  /// Those of `triples` that were in one case.
  std::int64_t triples_met = 0;
};

/// What `check_conformance` found.
struct TORCHLAP_API Conformance {
  /// How many cases passed every check.
  std::int64_t passed = 0;
  /// How many cases were skipped, by reason.
  std::map<std::string, std::int64_t> skipped{};
  /// In the order they were found, up to `ConformanceOptions::max_failures`.
  std::vector<Failure> failures{};
  /// Cases that were left when `max_failures` was reached.
  std::int64_t not_run = 0;
  /// The largest relative RMS error of a case that passed only by the kernel's tolerance.
  double error = 0;
  /// All zeros where `ConformanceOptions::cases` ran in place of the suite.
  Coverage coverage{};

  /// Whether some case passed and none failed.
  bool ok() const { return passed > 0 && failures.empty(); }
  /// The counts, the skips and each failure. `rerun` turns a case into the line that reruns it, by
  /// default as C++.
  std::string to_string(const std::function<std::string(const std::string&)>& rerun = {}) const;
};

/// Holds the kernel against an fp64 reference in each of its own layouts. Unsupported from the
/// kernel skips a case, and anything else that it throws is a failure. Throws InputError for a
/// kernel with no plan or layout, a line in `cases` that is no case or is in another layout, and a
/// tolerance out of range.
TORCHLAP_API Conformance check_conformance(const Kernel& kernel,
                                           const ConformanceOptions& options = {});

/// A round tolerance that accepts this relative RMS error, with a quarter to spare, up to 0.25.
/// Nothing for an error of 0, or from 0.25 up, which is no longer a loss of precision.
TORCHLAP_API std::optional<double> tolerance_for(double error);

/// One case's tensors, for tests of one's own. The memory around each input holds NaN.
struct TORCHLAP_API Case {
  /// The text from which `make_case` makes this case again.
  std::string line{};
  /// What to plan the kernel for.
  Problem problem{};
  /// In the problem's layout and dtype, with the strides that the line asks for.
  at::Tensor query{};
  /// Laid out as `problem` says, with its `kv_heads`.
  at::Tensor key{};
  /// As `key`, with the problem's `value_dim` if it has one.
  at::Tensor value{};
  /// The reference output, in fp64.
  at::Tensor expected{};
  /// The absolute error that any element may have.
  double tolerance = 0;
  /// Bool, broadcast to the output, or undefined: padding rows, where any finite value will do.
  at::Tensor ignored{};
};

/// The lines of the seeded suite's cases that `options.support` claims, without those of `large`
/// and of a kernel's features.
TORCHLAP_API std::vector<std::string> conformance_cases(Layout layout,
                                                        const ConformanceOptions& options = {});
/// Makes a case line's tensors on `device`, and computes their reference. Throws InputError for a
/// line that is no case, or needs more than 2^28 elements.
TORCHLAP_API Case make_case(const std::string& line, at::Device device = at::kCPU);

/// The worst element, in words, if any is further off than the tolerance. By default that is two
/// roundings of the largest value in the dtype of `actual`. NaN matches only NaN.
TORCHLAP_API std::optional<std::string> difference(const at::Tensor& actual,
                                                   const at::Tensor& expected,
                                                   std::optional<double> tolerance = {});

}  // namespace torchlap::attention
