#pragma once

#include <catch2/generators/catch_generators_adapters.hpp>
#include <catch2/generators/catch_generators_range.hpp>
#include <optional>
#include <string>
#include <utility>

#include "torchlap/attention/conformance.hpp"
#include "torchlap/attention/sdpa.hpp"
#include "torchlap/catch2/catch.hpp"
#include "torchlap/core/error.hpp"
#include "torchlap/run/swap.hpp"

namespace torchlap {

/// Matches a kernel that passes `attention::check_conformance`: an `attention::Kernel`, a function
/// with the signature of `scaled_dot_product_attention`, or a name such as "flash" or "ns::op".
/// It also matches a swap that passes `torchlap::conform`.
class Conforms : public Catch::Matchers::MatcherGenericBase {
 public:
  /// Every match runs with these options.
  explicit Conforms(attention::ConformanceOptions options = {}) : options_(std::move(options)) {}

  /// Runs the cases, and keeps their outcome for `describe`. Throws as
  /// `attention::check_conformance`.
  bool match(const attention::Kernel& kernel) const {
    result_ = attention::check_conformance(kernel, options_);
    return result_.ok();
  }
  /// Tests a swap on the saved calls among the options' `cases`.
  bool match(const Backend& backend) const {
    result_ = conform(backend, options_);
    return result_.ok();
  }
  /// Tests the function as `attention::sdpa_kernel` wraps it.
  bool match(const attention::SdpaFunction& function) const {
    return match(attention::sdpa_kernel("the function", function));
  }
  /// Tests the kernel that `attention::find_kernel` gives. Throws InputError if there is none.
  bool match(const std::string& name) const {
    const auto kernel = attention::find_kernel(name);
    if (!kernel) {
      throw InputError("there is no attention kernel '" + name + "'");
    }
    return match(*kernel);
  }
  /// The same for a string literal.
  bool match(const char* name) const { return match(std::string(name)); }

  /// For Catch2's message: the counts, skips and failures of the last match.
  std::string describe() const override { return "conforms: " + result_.to_string(); }

 private:
  attention::ConformanceOptions options_;
  mutable attention::Conformance result_;
};

/// Matches a tensor in which `attention::difference` finds none.
class CloseTo : public Catch::Matchers::MatcherGenericBase {
 public:
  /// `tolerance` is the absolute error that any element may have. Its default is that of
  /// `attention::difference`.
  explicit CloseTo(at::Tensor expected, std::optional<double> tolerance = {})
      : expected_(std::move(expected)), tolerance_(tolerance) {}
  /// The case's reference, within its tolerance. Padding rows need only be finite.
  explicit CloseTo(const attention::Case& sample)
      : expected_(sample.expected),
        tolerance_(sample.tolerance),
        ignored_(sample.ignored),
        name_("the reference of " + sample.line) {}

  /// Compares every element, and keeps the worst for `describe`.
  bool match(const at::Tensor& actual) const {
    const bool has_padding =
        ignored_.defined() && actual.defined() && actual.sizes() == expected_.sizes();
    const at::Tensor wanted =
        has_padding ? actual.to(expected_).where(actual.isfinite().logical_and(ignored_), expected_)
                    : expected_;
    difference_ = attention::difference(actual, wanted, tolerance_);
    return !difference_;
  }

  /// For Catch2's message: what was expected, and the worst element if the last match failed.
  std::string describe() const override {
    return "is close to " + name_ + (difference_ ? ", but " + *difference_ : "");
  }

 private:
  at::Tensor expected_;
  std::optional<double> tolerance_;
  at::Tensor ignored_;
  std::string name_ = "the expected tensor";
  mutable std::optional<std::string> difference_;
};

/// For GENERATE: `options.cases`, or else each `attention::Case` of the suite that
/// `options.support` claims. Throws InputError if there is none.
inline Catch::Generators::GeneratorWrapper<attention::Case> attention_cases(
    attention::Layout layout = attention::Layout::bhsd,
    const attention::ConformanceOptions& options = {}) {
  const auto lines =
      options.cases.empty() ? attention::conformance_cases(layout, options) : options.cases;
  if (lines.empty()) {
    throw InputError("the kernel claims no conformance case");
  }
  return Catch::Generators::map<attention::Case>(
      [device = options.device](const std::string& line) {
        return attention::make_case(line, device);
      },
      Catch::Generators::from_range(lines));
}

}  // namespace torchlap

/// Lets a failed match say which kernel it tested.
template <>
struct Catch::StringMaker<torchlap::attention::Kernel> {
  /// The kernel's name.
  static std::string convert(const torchlap::attention::Kernel& kernel) { return kernel.name; }
};

/// Lets Catch2 print a case, as in `CAPTURE`.
template <>
struct Catch::StringMaker<torchlap::attention::Case> {
  /// The line that makes the case again.
  static std::string convert(const torchlap::attention::Case& sample) { return sample.line; }
};

/// A failed match prints the shape, where libtorch would print every element.
template <>
struct Catch::StringMaker<at::Tensor> {
  /// The tensor's type and sizes.
  static std::string convert(const at::Tensor& tensor) {
    return tensor.defined() ? c10::str(tensor.toString(), tensor.sizes()) : "an undefined tensor";
  }
};
