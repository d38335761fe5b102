#include "attention/conformance/checks.hpp"

#include <ATen/ATen.h>
#include <ATen/record_function.h>
#include <c10/core/GradMode.h>
#include <c10/core/InferenceMode.h>
#include <fmt/format.h>

#include <array>
#include <limits>

#include "attention/cases/case_tensors.hpp"
#include "attention/kernels/builtin.hpp"
#include "attention/masks.hpp"
#include "core/strings.hpp"

namespace torchlap::attention::detail {
namespace {

constexpr double kPoison = std::numeric_limits<double>::quiet_NaN();

/// While it lives, this thread's `at::empty` and its relatives give NaN. Fresh memory tends to hold
/// zeros or the last output, and either can pass for the answer.
class PoisonedAllocations {
 public:
  PoisonedAllocations()
      : handle_(at::addThreadLocalCallback(at::RecordFunctionCallback(nullptr, poison)
                                               .needsOutputs(true)
                                               .scopes({at::RecordScope::FUNCTION}))) {}
  PoisonedAllocations(const PoisonedAllocations&) = delete;
  PoisonedAllocations& operator=(const PoisonedAllocations&) = delete;
  ~PoisonedAllocations() { at::removeCallback(handle_); }

 private:
  static void poison(const at::RecordFunction& call, at::ObserverContext* /*context*/) {
    const std::string_view name = call.name();
    if ((name != "aten::empty" && name != "aten::empty_strided") || call.outputs().empty()) {
      return;
    }
    const at::Tensor& tensor = call.outputs().front().toTensor();
    if (tensor.is_floating_point()) {
      const at::DisableRecordFunctionGuard unrecorded;
      tensor.fill_(kPoison);
    }
  }

  at::CallbackHandle handle_;
};

using Fault = std::optional<std::string>;

std::array<at::Tensor, 3> gradients_of(const Attend& attend, const Inputs& inputs,
                                       const at::Tensor& upstream) {
  const c10::AutoGradMode with_gradients(true);
  const auto leaf = [](const at::Tensor& input) { return input.detach().requires_grad_(); };
  const std::array leaves{leaf(inputs.query), leaf(inputs.key), leaf(inputs.value)};
  const at::Tensor output = attend(leaves[0], leaves[1], leaves[2]);
  if (!output.requires_grad()) {
    throw Error("the output has no gradient function");
  }
  output.backward(upstream.to(output.scalar_type()));
  const auto gradient = [](const at::Tensor& input) {
    return input.grad().defined() ? input.grad() : at::zeros_like(input);
  };
  return {gradient(leaves[0]), gradient(leaves[1]), gradient(leaves[2])};
}

/// The checks of one case. Each relies on those before it.
class CaseRun {
 public:
  CaseRun(const Kernel& kernel, const CaseSpec& spec, const ConformanceOptions& options,
          double slack)
      : kernel_(kernel),
        options_(options),
        tensors_(spec, options.device),
        expected_(expect(tensors_.problem, tensors_.inputs)) {
    tensors_.problem.params = options.params;
    expected_.tolerance *= slack;
    if (!options.support.empty_rows && has_empty_rows(tensors_.problem)) {
      throw Unsupported("not claimed: empty_rows");
    }
    for (const at::Tensor& tensor : tensors_.memory()) {
      before_.push_back(tensor.clone());
    }
  }

  Fault unchanged_inputs() {
    attend_ = kernel_.plan(tensors_.problem);
    output_ = call();
    if (std::ranges::equal(before_, tensors_.memory(), identical)) {
      return std::nullopt;
    }
    return "the kernel wrote to an input, or to the memory around one";
  }

  Fault values() {
    kept_ = output_.defined() ? output_.clone() : output_;
    return mismatch(tensors_.problem, output_, expected_);
  }

  Fault repeats() {
    const at::Tensor again = call();
    if (!options_.support.deterministic) {
      return mismatch(tensors_.problem, again, expected_);
    }
    return mismatch(again, {.exact = kept_.to(at::kDouble)});
  }

  Fault gradients() {
    if (!options_.gradients) {
      return std::nullopt;
    }
    const Problem& problem = tensors_.problem;
    const auto& [q, k, v] = tensors_.inputs;
    const at::Tensor upstream = tensors_.noise(output_.sizes()).to(problem.dtype);
    const auto naive_in = [&](at::ScalarType precision) {
      return gradients_of(
          [&](const at::Tensor& a, const at::Tensor& b, const at::Tensor& c) {
            return naive_attention(problem, {a, b, c}, precision);
          },
          {q.to(precision), k.to(precision), v.to(precision)}, upstream);
    };
    const at::ScalarType dtype = problem.dtype == at::kDouble ? at::kFloat : problem.dtype;
    const auto exact = naive_in(at::kDouble);
    const auto naive = naive_in(dtype);
    // One tolerance for the three: with a single key two are exactly zero, but their terms are not.
    double tolerance = 0;
    for (std::size_t i = 0; i < 3; ++i) {
      tolerance = std::max(tolerance, expect(exact[i], naive[i], dtype).tolerance);
    }
    // The softmax's gradient is a difference of products of `upstream` and a value, which cancel
    // exactly only in the naive order. So the floor also has two fp32 roundings of such a product.
    const auto longest = [](const at::Tensor& heads) {
      return heads.to(at::kDouble).nan_to_num().norm(2, -1).max().item<double>();
    };
    tolerance += 2 * epsilon_of(at::kFloat) * scale_of(problem) * longest(upstream) * longest(v);
    const auto actual = gradients_of(kernel_.plan(problem), tensors_.inputs, upstream);
    constexpr std::array names{"query", "key", "value"};
    for (std::size_t i = 0; i < 3; ++i) {
      if (const Fault fault = mismatch(actual[i], {.exact = exact[i], .tolerance = tolerance})) {
        return fmt::format("in the {}'s gradient, {}", names[i], *fault);
      }
    }
    return std::nullopt;
  }

  Fault new_values() {
    tensors_.refill();
    Fault fault = mismatch(tensors_.problem, call(), expect(tensors_.problem, tensors_.inputs));
    if (!fault && !identical(output_, kept_)) {
      return "a later call overwrote the first call's output";
    }
    return fault;
  }

  Fault attended_nan() {
    const auto& [q, k, v] = tensors_.inputs;
    const at::Tensor column = v.narrow(-1, 0, 1);
    const at::Tensor draws = tensors_.noise(column.sizes());
    const at::Tensor poisoned = draws.gt(1).logical_or(draws.eq(draws.max()));
    column.masked_fill_(poisoned, kPoison);
    // With 1 for NaN and 0 for the rest, the output is the weight that each query gives to NaN.
    const at::Tensor weight =
        naive_attention(tensors_.problem, {q, k, poisoned.to(at::kFloat)}, at::kFloat);
    const at::Tensor actual = call().narrow(-1, 0, 1);
    const at::Tensor due = weight.gt(epsilon_of(tensors_.problem.dtype));
    return mismatch(actual.masked_fill(due.logical_not(), kPoison),
                    {.exact = at::full_like(weight, kPoison)});
  }

  /// Why the values are wrong, if that can be told.
  std::string cause() {
    if (const auto mistake = likely_cause(as_given(), tensors_.inputs, output_)) {
      return *mistake;
    }
    if (!output_.defined() || !output_.isnan().any().item<bool>()) {
      return "";
    }
    if (!call(false).isnan().any().item<bool>()) {
      return "reads memory that it did not write, or leaves some output unwritten";
    }
    for (const at::Tensor& tensor : tensors_.memory()) {
      if (tensor.is_floating_point()) {
        tensor.masked_fill_(tensor.isnan(), 0);
      }
    }
    if (!call().isnan().any().item<bool>()) {
      return "reads memory outside its inputs, which holds NaN";
    }
    return "";
  }

 private:
  /// The problem as it reached the kernel, which may have had causality only as a mask.
  Problem as_given() const {
    Problem problem = tensors_.problem;
    if (has_sdpa_signature(kernel_)) {
      const SdpaMask given = sdpa_mask(problem, mask_on_device(problem));
      problem.mask = given.mask.value_or(at::Tensor());
      problem.causal = given.is_causal ? Causal::top_left : Causal::none;
      problem.window = 0;
    }
    return problem;
  }

  at::Tensor call(bool poisoned = true) {
    std::optional<PoisonedAllocations> poison;
    if (poisoned) {
      poison.emplace();
    }
    return attend_(tensors_.inputs.query, tensors_.inputs.key, tensors_.inputs.value);
  }

  const Kernel& kernel_;
  const ConformanceOptions& options_;
  CaseTensors tensors_;
  Expected expected_;
  std::vector<at::Tensor> before_;
  Attend attend_;
  at::Tensor output_;
  at::Tensor kept_;
};

std::string message_of(const std::exception& error) {
  const auto* torch_error = dynamic_cast<const c10::Error*>(&error);
  return std::string(torchlap::detail::first_line(
      torch_error != nullptr ? torch_error->what_without_backtrace() : error.what()));
}

}  // namespace

std::optional<Failure> run_case(const Kernel& kernel, const CaseSpec& spec,
                                const ConformanceOptions& options, bool explain, double slack) {
  if (const auto feature = unclaimed_feature(spec, options.support)) {
    throw Unsupported("not claimed: " + *feature);
  }
  if (options.before_case) {
    options.before_case(to_line(spec));
  }
  const c10::InferenceMode outside_inference(false);
  try {
    CaseRun run(kernel, spec, options, slack);
    for (const auto& [name, check] : {std::pair{"unchanged inputs", &CaseRun::unchanged_inputs},
                                      {"values", &CaseRun::values},
                                      {"repeats", &CaseRun::repeats},
                                      {"gradients", &CaseRun::gradients},
                                      {"new values at the same address", &CaseRun::new_values},
                                      {"NaN in an attended value", &CaseRun::attended_nan}}) {
      if (const Fault fault = (run.*check)()) {
        return Failure{.check = name,
                       .detail = *fault,
                       .cause = explain && check == &CaseRun::values ? run.cause() : ""};
      }
    }
  } catch (const Unsupported&) {
    throw;
  } catch (const InputError&) {
    throw;
  } catch (const std::exception& error) {
    return Failure{.check = "exception", .detail = message_of(error)};
  }
  return std::nullopt;
}

}  // namespace torchlap::attention::detail
