#include "torchlap/attention/conformance.hpp"

#include <ATen/ATen.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <chrono>
#include <cmath>

#include "attention/conformance/checks.hpp"
#include "attention/conformance/claims.hpp"
#include "attention/conformance/expectation.hpp"
#include "attention/conformance/suite.hpp"
#include "attention/kernels/builtin.hpp"
#include "attention/masks.hpp"
#include "core/strings.hpp"
#include "core/unicode.hpp"
#include "torchlap/attention/scope.hpp"

namespace torchlap::attention {
namespace {

using detail::CaseSpec;

/// Past this relative RMS error, an output is no rounding of the right one.
constexpr double kMaxSensibleTolerance = 0.25;

CaseSpec spec_to_test(const std::string& line, const std::vector<Layout>& layouts, bool large) {
  namespace core = torchlap::detail;
  if (const auto saved = detail::saved_call_spec(line)) {
    return detail::completed(*saved, layouts, at::kFloat);
  }
  try {
    const std::vector<std::string> words =
        core::words(core::lowercase(core::plain_spaces(line.substr(0, line.find('#')))));
    CaseSpec spec = detail::parse_spec(words, false);
    if (!spec.layout && words.front() != "attention") {
      spec.layout = Layout::bhsd;
    }
    spec = detail::completed(std::move(spec), layouts, at::kFloat);
    if (detail::is_large(spec) && !large) {
      throw InputError("it needs more than 2^28 elements, which takes --large");
    }
    return spec;
  } catch (const InputError& error) {
    throw InputError(printable(fmt::format("the case '{}': {}", shorten(line, 200), error.what())));
  }
}

std::vector<CaseSpec> given_cases(const Kernel& kernel, const ConformanceOptions& options) {
  std::vector<CaseSpec> cases;
  for (const std::string& lines : options.cases) {
    // A path may hold the word too.
    const std::size_t end = detail::saved_call_spec(lines) ? 0 : lines.find('#');
    for (std::size_t first = 0; first <= lines.size();) {
      const std::size_t next = lines.substr(0, end).find(detail::kThen, first);
      const std::string line = lines.substr(first, next - first);
      first = std::min(next, lines.size()) + std::string_view(detail::kThen).size();
      const CaseSpec spec = spec_to_test(line, kernel.layouts, options.large);
      if (spec.file.empty() && std::ranges::count(kernel.layouts, *spec.layout) == 0) {
        throw InputError(fmt::format("the case '{}' is {}, and {} takes {}", detail::to_line(spec),
                                     detail::layout_name(*spec.layout), kernel.name,
                                     detail::layout_name(kernel.layouts.front())));
      }
      cases.push_back(spec);
    }
  }
  return cases;
}

/// The options with what follows from the kernel's signature and parameters.
ConformanceOptions options_for(const Kernel& kernel, ConformanceOptions options) {
  if (detail::has_sdpa_signature(kernel) && !options.support.masks) {
    options.support.bottom_right = options.support.windows = false;
  }
  if (options.params.contains("tolerance")) {
    options.tolerance = options.params.get<double>("tolerance");
  }
  if (const double tolerance = options.tolerance.value_or(0);
      std::isnan(tolerance) || tolerance < 0 || tolerance >= 1) {
    throw InputError(fmt::format(
        "tolerance is {}, but a relative RMS error must be at least 0 and below 1", tolerance));
  }
  options.tolerance = options.tolerance == 0 ? std::nullopt : options.tolerance;
  return options;
}

std::string failure_text(const Failure& failure, const std::string& rerun) {
  std::string text = fmt::format("  failed ({}): {}\n", failure.check, printable(failure.detail));
  if (!failure.cause.empty()) {
    text += fmt::format("    likely cause: {}\n", failure.cause);
  }
  if (failure.error) {
    const auto tolerance = failure.may_be_loss() ? tolerance_for(*failure.error) : std::nullopt;
    text += fmt::format(
        "    error:        {:.2g} (relative RMS){}\n", *failure.error,
        tolerance ? fmt::format(", which the part tolerance={} accepts in this case", *tolerance)
                  : "");
  }
  if (!failure.claims.empty()) {
    text += fmt::format("    needs:        {}\n", fmt::join(failure.claims, ", "));
  }
  return text + fmt::format("    found in:     {}\n    rerun:        {}\n",
                            printable(failure.found), printable(rerun));
}

}  // namespace

Conformance check_conformance(const Kernel& kernel, const ConformanceOptions& options) {
  if (!kernel.plan || kernel.layouts.empty()) {
    throw InputError("the kernel '" + kernel.name + "' needs a plan function and a layout");
  }
  const ConformanceOptions own = options_for(kernel, options);
  const Scope unhooked{Selection{}};
  Conformance result;
  std::vector<CaseSpec> earlier;
  const auto has_stopped = [&] {
    return !result.failures.empty() && std::ssize(result.failures) >= own.max_failures;
  };
  const auto passes = [&](const CaseSpec& spec) {
    try {
      if (has_stopped()) {
        ++result.not_run;
      } else if (const auto outcome = detail::run_case(kernel, spec, own, false); outcome.failure) {
        result.failures.push_back(detail::shrink(kernel, spec, *outcome.failure, earlier, own));
      } else {
        ++result.passed;
        result.error = std::max(result.error, outcome.error);
        earlier.insert(earlier.end(), detail::is_heavy(spec) ? 0 : 1, spec);
        return true;
      }
    } catch (const Unsupported& reason) {
      ++result.skipped[reason.what()];
    }
    return false;
  };
  if (!own.cases.empty()) {
    std::ranges::for_each(given_cases(kernel, own), passes);
    return result;
  }
  ConformanceOptions drawn = own;
  const auto goes_on = [&, end = std::chrono::steady_clock::now() + own.budget] {
    return drawn.seed == own.seed ||
           (std::chrono::steady_clock::now() < end && result.passed > 0 && !has_stopped());
  };
  std::map<Layout, detail::Meetings> met;
  for (; goes_on(); ++drawn.seed) {
    for (const Layout layout : kernel.layouts) {
      met.try_emplace(layout, detail::usual_factors(layout, own, kernel.features));
      for (const auto& [spec, row] : detail::suite_of(layout, drawn, kernel.features)) {
        if (goes_on() && passes(spec)) {
          met.at(layout).add(row);
        }
      }
    }
  }
  for (const auto& [layout, meetings] : met) {
    meetings.count_into(result.coverage);
  }
  return result;
}

std::optional<double> tolerance_for(double error) {
  if (std::isnan(error) || error <= 0 || error >= kMaxSensibleTolerance) {
    return std::nullopt;
  }
  // A quarter more, for other values, rounded up to one digit.
  const double room = 1.25 * error;
  const double inverse = std::pow(10.0, -std::floor(std::log10(room)));
  return std::min(std::ceil(room * inverse) / inverse, kMaxSensibleTolerance);
}

std::string Conformance::to_string(
    const std::function<std::string(const std::string&)>& rerun) const {
  std::int64_t skips = 0;
  std::string details =
      error > 0 ? fmt::format("  lossy: the relative RMS error is up to {:.2g}\n", error) : "";
  if (const auto [pairs, pairs_met, triples, triples_met] = coverage; pairs > 0 && ok()) {
    details += fmt::format("  coverage: {} of {} pairs of factors, and {} of {} triples\n",
                           pairs_met, pairs, triples_met, triples);
  }
  for (const auto& [reason, count] : skipped) {
    skips += count;
    details += fmt::format("  skipped {}: {}\n", count, printable(reason));
  }
  for (const Failure& failure : failures) {
    details += failure_text(failure, rerun ? rerun(failure.shrunk)
                                           : fmt::format(".cases = {{\"{}\"}}", failure.shrunk));
  }
  return fmt::format("{} passed, {} failed, {} skipped{}{}\n{}", passed, failures.size(), skips,
                     not_run > 0 ? fmt::format(", {} not run", not_run) : "",
                     passed == 0 && failures.empty() ? "; no case ran, which is a failure" : "",
                     details);
}

std::vector<std::string> conformance_cases(Layout layout, const ConformanceOptions& options) {
  std::vector<std::string> lines;
  for (const auto& [spec, row] : detail::suite_of(layout, options, {})) {
    if (!detail::is_large(spec) && !detail::unclaimed_feature(spec, options.support) &&
        (options.support.empty_rows ||
         !detail::has_empty_rows(detail::CaseTensors(spec, at::kCPU).problem))) {
      lines.push_back(detail::to_line(spec));
    }
  }
  return lines;
}

Case make_case(const std::string& line, at::Device device) {
  const detail::CaseTensors tensors(spec_to_test(line, {Layout::bhsd, Layout::paged}, false),
                                    device);
  const detail::Expected expected = detail::expect_in_case(tensors.problem, tensors.inputs);
  const auto& [q, k, v] = tensors.inputs;
  return {line, tensors.problem, q, k, v, expected.exact, expected.tolerance, expected.ignored};
}

std::optional<std::string> difference(const at::Tensor& actual, const at::Tensor& expected,
                                      std::optional<double> tolerance) {
  const at::Tensor exact = expected.detach().to(at::kDouble);
  detail::Expected bounds =
      detail::expect(exact, exact, actual.defined() ? actual.scalar_type() : at::kDouble);
  bounds.tolerance = tolerance.value_or(bounds.tolerance);
  return detail::mismatch(actual, bounds);
}

}  // namespace torchlap::attention
