#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "torchlap/attention/kernel.hpp"

#include "torchlap/export.hpp"

namespace torchlap::attention {

/// What a kernel claims. Other cases are skipped, as are those that it declines with Unsupported.
struct Support {
  std::vector<at::ScalarType> dtypes{at::kFloat, at::kHalf, at::kBFloat16};
  /// Empty for any.
  std::vector<std::int64_t> head_dims{};
  bool masks = true;
  bool additive_masks = true;
  /// Zeros for a query that sees no key.
  bool empty_rows = true;
  bool top_left = true;
  bool bottom_right = true;
  bool windows = true;
  bool grouped_heads = true;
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
};

struct ConformanceOptions {
  at::Device device = at::kCPU;
  Support support{};
  std::uint64_t seed = 0;
  /// Also checks the gradients of the query, key and value.
  bool gradients = false;
  /// Lines to run in place of the seeded suite, as a failure prints them.
  std::vector<std::string> cases{};
  /// Given to the kernel with every problem.
  Params params{};
  /// The run stops at this many failures.
  std::int64_t max_failures = 3;
  /// Called with each case's line before the kernel is, for a record of what crashed it.
  std::function<void(const std::string&)> before_case{};
};

struct Failure {
  /// "values", "NaN in an attended value", "repeats", ...
  std::string check{};
  /// The case as it was found, and the smallest that fails the same check.
  std::string found{};
  std::string shrunk{};
  /// The worst element of the shrunk case, or what was thrown.
  std::string detail{};
  /// As in "matches attention without the mask". Empty if it is no known mistake.
  std::string cause{};
};

struct TORCHLAP_API Conformance {
  std::int64_t passed = 0;
  /// How many cases were skipped, by reason.
  std::map<std::string, std::int64_t> skipped{};
  std::vector<Failure> failures{};
  /// Cases that were left when `max_failures` was reached.
  std::int64_t not_run = 0;

  /// Whether some case passed and none failed.
  bool ok() const { return passed > 0 && failures.empty(); }
  /// The counts, the skips and each failure. `rerun` turns a case into the line that reruns it, by
  /// default as C++.
  std::string to_string(const std::function<std::string(const std::string&)>& rerun = {}) const;
};

/// Holds the kernel against an fp64 reference in each of its own layouts. What the kernel throws is
/// a failure. Throws InputError for a line in `cases` that is no case, or is in another layout.
TORCHLAP_API Conformance check_conformance(const Kernel& kernel,
                                           const ConformanceOptions& options = {});

/// One case's tensors, for tests of one's own. The memory around each input holds NaN.
struct TORCHLAP_API Case {
  std::string line{};
  Problem problem{};
  at::Tensor query{};
  at::Tensor key{};
  at::Tensor value{};
  /// The fp64 reference, and the error that any element may have.
  at::Tensor expected{};
  double tolerance = 0;
};

/// The lines of the seeded suite's cases that `options.support` claims.
TORCHLAP_API std::vector<std::string> conformance_cases(Layout layout,
                                                        const ConformanceOptions& options = {});
/// Throws InputError for a line that is no case.
TORCHLAP_API Case make_case(const std::string& line, at::Device device = at::kCPU);

/// The worst element, in words, if any is further off than the tolerance. By default that is two
/// roundings of the largest value in the dtype of `actual`. NaN matches only NaN.
TORCHLAP_API std::optional<std::string> difference(const at::Tensor& actual,
                                                   const at::Tensor& expected,
                                                   std::optional<double> tolerance = {});

}  // namespace torchlap::attention
