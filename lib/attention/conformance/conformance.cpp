#include "torchlap/attention/conformance.hpp"

#include <ATen/ATen.h>
#include <fmt/format.h>

#include <algorithm>

#include "attention/cases/case_tensors.hpp"
#include "attention/conformance/checks.hpp"
#include "attention/kernels/builtin.hpp"
#include "attention/masks.hpp"
#include "core/strings.hpp"
#include "core/unicode.hpp"
#include "torchlap/attention/scope.hpp"

namespace torchlap::attention {
namespace {

using detail::CaseSpec;

constexpr int kMaxShrinkingRuns = 300;
/// So many times the tolerance.
constexpr double kGrossFault = 4;

CaseSpec spec_to_test(const std::string& line, const std::vector<Layout>& layouts) {
  namespace core = torchlap::detail;
  try {
    const std::vector<std::string> words = core::words(core::lowercase(line));
    CaseSpec spec = detail::parse_spec(words, false);
    if (!spec.layout && words.front() != "attention") {
      spec.layout = Layout::bhsd;
    }
    return detail::completed(std::move(spec), layouts, at::kFloat);
  } catch (const InputError& error) {
    throw InputError(printable(fmt::format("the case '{}': {}", shorten(line, 200), error.what())));
  }
}

std::vector<CaseSpec> specs_to_run(const Kernel& kernel, const ConformanceOptions& options) {
  std::vector<CaseSpec> specs;
  for (const std::string& line : options.cases) {
    const CaseSpec& spec = specs.emplace_back(spec_to_test(line, kernel.layouts));
    if (std::ranges::count(kernel.layouts, *spec.layout) == 0) {
      throw InputError(fmt::format("the case '{}' is {}, and {} takes {}", detail::to_line(spec),
                                   detail::layout_name(*spec.layout), kernel.name,
                                   detail::layout_name(kernel.layouts.front())));
    }
  }
  if (specs.empty()) {
    for (const Layout layout : kernel.layouts) {
      std::ranges::move(detail::suite_of(layout, options), std::back_inserter(specs));
    }
  }
  return specs;
}

Failure shrink(const Kernel& kernel, const CaseSpec& found, const Failure& first,
               const ConformanceOptions& options) {
  int runs_left = kMaxShrinkingRuns;
  const auto fails_alike = [&](const CaseSpec& spec, bool explain,
                               double slack = 1) -> std::optional<Failure> {
    try {
      auto failure = detail::run_case(kernel, spec, options, explain, slack);
      return failure && failure->check == first.check ? failure : std::nullopt;
    } catch (const Unsupported&) {
      return std::nullopt;
    }
  };
  // A gross fault must not be shrunk into a case that merely rounds badly.
  const double slack = fails_alike(found, false, kGrossFault) ? kGrossFault : 1;
  CaseSpec smallest = found;
  for (bool shrunk = true; shrunk;) {
    shrunk = false;
    for (const CaseSpec& spec : detail::simpler_specs(smallest)) {
      if (runs_left-- > 0 && fails_alike(spec, false, slack)) {
        smallest = spec;
        shrunk = true;
        break;
      }
    }
  }
  Failure failure = fails_alike(smallest, false).value_or(first);
  // In a tiny case several mistakes give one output, so the first case tells them apart better.
  for (const CaseSpec& spec : {found, smallest}) {
    if (failure.cause.empty()) {
      failure.cause = fails_alike(spec, true).value_or(Failure{}).cause;
    }
  }
  failure.found = detail::to_line(found);
  failure.shrunk = detail::to_line(smallest);
  return failure;
}

}  // namespace

Conformance check_conformance(const Kernel& kernel, const ConformanceOptions& options) {
  if (!kernel.plan || kernel.layouts.empty()) {
    throw InputError("the kernel '" + kernel.name + "' needs a plan function and a layout");
  }
  ConformanceOptions own = options;
  if (detail::has_sdpa_signature(kernel) && !own.support.masks) {
    own.support.bottom_right = own.support.windows = false;
  }
  const Scope unhooked{Selection{}};
  Conformance result;
  for (const CaseSpec& spec : specs_to_run(kernel, own)) {
    if (!result.failures.empty() && std::ssize(result.failures) >= own.max_failures) {
      ++result.not_run;
      continue;
    }
    try {
      if (const auto failure = detail::run_case(kernel, spec, own, false)) {
        result.failures.push_back(shrink(kernel, spec, *failure, own));
      } else {
        ++result.passed;
      }
    } catch (const Unsupported& reason) {
      ++result.skipped[reason.what()];
    }
  }
  return result;
}

std::string Conformance::to_string(
    const std::function<std::string(const std::string&)>& rerun) const {
  std::int64_t skips = 0;
  std::string details;
  for (const auto& [reason, count] : skipped) {
    skips += count;
    details += fmt::format("  skipped {}: {}\n", count, printable(reason));
  }
  for (const Failure& failure : failures) {
    details += fmt::format("  failed ({}): {}\n", failure.check, printable(failure.detail));
    if (!failure.cause.empty()) {
      details += fmt::format("    likely cause: {}\n", failure.cause);
    }
    details += fmt::format(
        "    found in:     {}\n    rerun:        {}\n", failure.found,
        rerun ? rerun(failure.shrunk) : fmt::format(".cases = {{\"{}\"}}", failure.shrunk));
  }
  return fmt::format("{} passed, {} failed, {} skipped{}{}\n{}", passed, failures.size(), skips,
                     not_run > 0 ? fmt::format(", {} not run", not_run) : "",
                     passed == 0 && failures.empty() ? "; no case ran, which is a failure" : "",
                     details);
}

std::vector<std::string> conformance_cases(Layout layout, const ConformanceOptions& options) {
  std::vector<std::string> lines;
  for (const CaseSpec& spec : detail::suite_of(layout, options)) {
    if (detail::unclaimed_feature(spec, options.support)) {
      continue;
    }
    if (options.support.empty_rows ||
        !detail::has_empty_rows(detail::CaseTensors(spec, at::kCPU).problem)) {
      lines.push_back(detail::to_line(spec));
    }
  }
  return lines;
}

Case make_case(const std::string& line, at::Device device) {
  const detail::CaseTensors tensors(spec_to_test(line, {Layout::bhsd, Layout::paged}), device);
  const detail::Expected expected = detail::expect(tensors.problem, tensors.inputs);
  return {line,
          tensors.problem,
          tensors.inputs.query,
          tensors.inputs.key,
          tensors.inputs.value,
          expected.exact,
          expected.tolerance};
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
