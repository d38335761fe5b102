#include "attention/conformance/checks.hpp"

#include <ATen/ATen.h>
#include <c10/core/InferenceMode.h>
#include <fmt/format.h>

#include <array>
#include <cmath>

#include "attention/conformance/claims.hpp"
#include "attention/conformance/expectation.hpp"
#include "attention/conformance/libtorch_faults.hpp"
#include "attention/conformance/poisoned_allocations.hpp"
#include "attention/hidden_values.hpp"
#include "attention/kernels/builtin.hpp"
#include "attention/masks.hpp"
#include "calls/swap.hpp"
#include "core/strings.hpp"

namespace torchlap::attention::detail {
namespace {

using Fault = std::optional<std::string>;

/// The checks of one case. Each relies on those before it.
class CaseRun {
 public:
  CaseRun(const Kernel& kernel, const CaseSpec& spec, const ConformanceOptions& options,
          double slack)
      : kernel_(kernel),
        spec_(spec),
        options_(options),
        slack_(slack),
        tensors_(spec, options.device) {
    tensors_.problem.params = options.params;
    tensors_.problem.is_literal = spec.file.empty();
    require_features(kernel, problem());
    if (!options.support.empty_rows && has_empty_rows(problem())) {
      throw Unsupported("not claimed: empty_rows");
    }
    for (const at::Tensor& tensor : tensors_.memory()) {
      before_.push_back(tensor.clone());
    }
  }

  Fault unchanged_inputs() {
    attend_ = planned(problem());
    output_ = call();
    const bool unchanged = std::ranges::equal(before_, tensors_.memory(), identical);
    before_.clear();
    return unchanged ? Fault() : "the kernel wrote to an input, or to the memory around one";
  }

  Fault values() {
    kept_ = output_.defined() ? output_.clone() : output_;
    update_expected();
    Fault fault = judge(output_);
    if (fault && meets_scale_fault(problem(), [&] { call(); })) {
      throw Unsupported("a known fault of libtorch: wrong when causal with a scale of 0 or below");
    }
    // A tolerance is for rounding, and must not cover a mistake that happens to be small.
    if (!fault && accepted_error > 0 && is_small(spec_) && spec_.has_normal_inputs()) {
      if (const auto mistake = nearer_mistake(as_given(), tensors_.inputs, output_, expected_)) {
        return fmt::format("the error is within the tolerance, but the output {}", *mistake);
      }
    }
    return fault;
  }

  /// A lossy kernel's error can hide a few keys that it should not see.
  Fault hidden_keys() {
    if (!options_.tolerance || !options_.support.hidden_values || !spec_.has_normal_inputs()) {
      return std::nullopt;
    }
    const auto& [query, key, value] = tensors_.inputs;
    return hidden_values_pull({kernel_, problem(), attend_, query, key, value});
  }

  Fault log_sum_exp() {
    if (!problem().log_sum_exp.defined()) {
      return std::nullopt;
    }
    return log_sum_exp_mismatch(problem(), tensors_.inputs, EmptyRows::zero,
                                slack_ * options_.tolerance.value_or(0), slack_);
  }

  Fault repeats() {
    const at::Tensor again = call();
    return options_.support.deterministic ? mismatch(again, {.exact = kept_.to(at::kDouble)})
                                          : judge(again);
  }

  Fault gradients() {
    if (!options_.gradients || !spec_.has_mild_inputs()) {
      return std::nullopt;
    }
    return gradient_fault([&](const Problem& own) { return planned(own); }, tensors_, options_);
  }

  /// A lossy kernel is spared this: the large values would set the step that it rounds others to.
  Fault hidden_values() {
    if (!options_.support.hidden_values || options_.tolerance || !is_dense(problem().layout) ||
        spec_.values != Values::normal) {
      return std::nullopt;
    }
    const auto hidden = hidden_by(with_reach(problem(), mask_on_device(problem())), problem());
    if (!hidden) {
      return std::nullopt;
    }
    const at::Tensor& value = tensors_.writable.value;
    value.masked_fill_(value.size(0) == 1 ? hidden->all(0, true) : *hidden, kHugeValue);
    return judge(call());
  }

  Fault new_values() {
    tensors_.refill();
    const Fault fault = judge_new_call();
    return fault || identical(output_, kept_) ? fault
                                              : "a later call overwrote the first call's output";
  }

  /// As when a cache gains a token. It shows a kernel that knows its inputs by a sample of them.
  Fault one_new_token() {
    if (!is_small(spec_) || !spec_.has_normal_inputs()) {
      return std::nullopt;
    }
    const auto& [query, key, value] = tensors_.writable;
    at::Tensor token = std::array{query, key, value}.at(tensors_.below(3));
    while (token.dim() > 1) {
      token = token[tensors_.below(token.size(0))];
    }
    token.neg_();
    return judge_new_call();
  }

  Fault new_mask_or_table() {
    // A new mask may hide every key from a query.
    const bool may_redraw = options_.support.empty_rows || problem().layout == Layout::paged;
    if (!is_small(spec_) || !may_redraw || !tensors_.redraw_mask_or_table()) {
      return std::nullopt;
    }
    attend_ = planned(problem());
    return judge_new_call();
  }

  Fault attended_nan() {
    const auto& [q, k, v] = tensors_.inputs;
    const at::Tensor column = tensors_.writable.value.narrow(-1, 0, 1);
    const at::Tensor clean = column.clone();
    const at::Tensor draws = tensors_.noise(column.sizes());
    const at::Tensor poisoned = draws.gt(1).logical_or(draws.eq(draws.max()));
    // With 1 for NaN and 0 for the rest, the output is the weight that each query gives to NaN.
    const at::Tensor weight = naive_attention(
        problem(), {q, k, poisoned.to(at::kFloat).expand_as(v.narrow(-1, 0, 1))}, at::kFloat);
    at::Tensor spared = weight.le(epsilon_of(problem().dtype));
    spared = expected_.ignored.defined() ? spared.logical_or(expected_.ignored) : spared;
    column.masked_fill_(poisoned, kPoison);
    const at::Tensor actual = call().narrow(-1, 0, 1).masked_fill(spared, kPoison);
    column.copy_(clean);
    return mismatch(actual, {.exact = at::full_like(weight, kPoison)});
  }

  Fault after_nan() { return judge(call()); }

  /// Why the values are wrong, if that can be told.
  std::string cause() {
    if (const auto fault = libtorch_fault(kernel_, problem(), tensors_.inputs, EmptyRows::zero)) {
      return *fault;
    }
    if (!output_.defined() || !output_.isnan().any().item<bool>()) {
      const auto mistake = likely_cause(as_given(), tensors_.inputs, output_);
      return mistake || !failed_error
                 ? mistake.value_or("")
                 : nearer_mistake(as_given(), tensors_.inputs, output_, expected_).value_or("");
    }
    if (!call(false).isnan().any().item<bool>()) {
      return "reads memory that it did not write, or leaves some output unwritten";
    }
    if (!spec_.file.empty()) {
      return "";
    }
    for (const at::Tensor& tensor : tensors_.memory()) {
      if (tensor.is_floating_point()) {
        tensor.masked_fill_(tensor.isnan(), 0);
      }
    }
    return call().isnan().any().item<bool>() ? ""
                                             : "reads memory outside its inputs, which holds NaN";
  }

  /// Relative RMS errors: the largest that `tolerance` let pass, and that of the output that
  /// failed.
  double accepted_error = 0;
  std::optional<double> failed_error;

 private:
  const Problem& problem() const { return tensors_.problem; }

  /// A saved call is converted to the kernel's layout, as it was in its study.
  Attend planned(const Problem& own) const {
    return spec_.file.empty() ? kernel_.plan(own) : plan(kernel_, own);
  }

  void update_expected() {
    const bool sampled = is_large(spec_) && is_dense(problem().layout) && spec_.file.empty();
    expected_ = (sampled ? expect_sampled : expect_in_case)(problem(), tensors_.inputs);
    expected_.tolerance *= slack_;
  }

  Fault judge(const at::Tensor& output) {
    Fault fault = mismatch(problem(), output, expected_);
    if (!fault || !output.defined() || output.scalar_type() != problem().dtype ||
        output.device().type() != problem().device.type()) {
      return fault;
    }
    const double error = relative_error(output, expected_);
    if (options_.tolerance && error <= *options_.tolerance * slack_) {
      accepted_error = std::max(accepted_error, error);
      return std::nullopt;
    }
    failed_error = std::isfinite(error) ? std::optional(error) : std::nullopt;
    return fault;
  }

  Fault judge_new_call() {
    update_expected();
    return judge(call());
  }

  /// The problem as it reached the kernel, which may have had causality only as a mask.
  Problem as_given() const {
    Problem given = problem();
    if (has_sdpa_signature(kernel_) && is_dense(given.layout)) {
      const SdpaMask whole = sdpa_mask(given, mask_on_device(given));
      given.mask = whole.mask.value_or(at::Tensor());
      drop_reach(given);
      given.causal = whole.is_causal ? Causal::top_left : Causal::none;
    }
    return given;
  }

  at::Tensor call(bool poisoned = true) {
    if (problem().log_sum_exp.defined()) {
      problem().log_sum_exp.fill_(kPoison);
    }
    const auto& [q, k, v] = tensors_.inputs;
    return poisoned ? with_poisoned_allocations([&] { return attend_(q, k, v); })
                    : attend_(q, k, v);
  }

  const Kernel& kernel_;
  const CaseSpec& spec_;
  const ConformanceOptions& options_;
  double slack_;
  CaseTensors tensors_;
  Expected expected_;
  std::vector<at::Tensor> before_;
  Attend attend_;
  at::Tensor output_;
  at::Tensor kept_;
};

using NamedCheck = std::pair<const char*, Fault (CaseRun::*)()>;

constexpr auto kChecks = std::to_array<NamedCheck>(
    {{"unchanged inputs", &CaseRun::unchanged_inputs},
     {"values", &CaseRun::values},
     {"log-sum-exp", &CaseRun::log_sum_exp},
     {"hidden keys", &CaseRun::hidden_keys},
     {"repeats", &CaseRun::repeats},
     {"gradients", &CaseRun::gradients},
     {"large hidden values", &CaseRun::hidden_values},
     {"new values at the same address", &CaseRun::new_values},
     {"one new token", &CaseRun::one_new_token},
     {"a new mask or block table at the same address", &CaseRun::new_mask_or_table},
     {"NaN in an attended value", &CaseRun::attended_nan},
     {"the call after NaN", &CaseRun::after_nan}});

/// A saved call's inputs are not drawn again. The suite's heavy cases are there for their size, and
/// its others make the remaining checks.
std::span<const NamedCheck> checks_of(const CaseSpec& spec, const ConformanceOptions& options) {
  const bool is_for_size = is_large(spec) || (is_heavy(spec) && options.cases.empty());
  return std::span(kChecks).first(!spec.file.empty() ? 6 : (is_for_size ? 3 : kChecks.size()));
}

}  // namespace

CaseOutcome run_case(const Kernel& kernel, const CaseSpec& spec, const ConformanceOptions& options,
                     bool explain, double slack) {
  if (const auto feature = unclaimed_feature(spec, options.support)) {
    throw Unsupported("not claimed: " + *feature);
  }
  if (is_large(spec)) {
    require_room(spec, options.device);
  }
  if (options.before_case) {
    options.before_case(to_line(spec));
  }
  const c10::InferenceMode outside_inference(false);
  try {
    CaseRun run(kernel, spec, options, slack);
    for (const auto& [name, check] : checks_of(spec, options)) {
      if (const Fault fault = (run.*check)()) {
        Failure failure{.check = name, .detail = *fault, .error = run.failed_error};
        failure.cause = explain && check == &CaseRun::values ? run.cause() : "";
        if (check == &CaseRun::hidden_values) {
          failure.claims.emplace_back("hidden_values");
        }
        return {.failure = std::move(failure)};
      }
    }
    return {.error = run.accepted_error};
  } catch (const Unsupported&) {
    throw;
  } catch (const InputError&) {
    throw;
  } catch (const std::exception& error) {
    const std::string line(torchlap::detail::first_line(torchlap::detail::message_of(error)));
    return {.failure = Failure{.check = "exception", .detail = line}};
  }
}

}  // namespace torchlap::attention::detail
