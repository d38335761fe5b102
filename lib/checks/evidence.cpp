#include "checks/evidence.hpp"

#include <ATen/ATen.h>
#include <fmt/format.h>

#include "checks/compare_outputs.hpp"
#include "checks/loss.hpp"
#include "checks/output_watch.hpp"
#include "checks/rows.hpp"
#include "tensors/dtypes.hpp"
#include "torchlap/run/pipeline.hpp"

namespace torchlap {
namespace detail {
namespace {

Outputs without_padded_tokens(Outputs outputs, const Outputs& expected, const at::Tensor& mask) {
  for (auto& [name, output] : outputs) {
    const auto right = expected.find(name);
    if (right != expected.end() && is_plain(output) && is_plain(right->second)) {
      output = without_padding(output, right->second, mask);
    }
  }
  return outputs;
}

/// Why the backend computes something else, from its layers and then from its outputs.
std::optional<std::string> difference_in(const Outputs& actual, const Outputs& expected,
                                         const Outputs& baseline, const LayerFindings& layers,
                                         at::ScalarType dtype) {
  // A check may allow more than the dtypes that the layers were seen in.
  if (layers.fault && epsilon_of(dtype) <= layers.epsilon) {
    return layers.fault;
  }
  const double width = layers.is_thorough ? kWideLimits : 1;
  if (layers.logits.defined()) {
    if (const auto difference = output_difference(
            {{"logits", layers.logits}}, {{"logits", layers.baseline_logits}}, dtype, width)) {
      return "on the baseline's tokens, " + *difference;
    }
  }
  if (layers.corrected_outputs) {
    const Outputs right = named_as(baseline, expected);
    if (const auto difference =
            compare_outputs(without_padded_tokens(named_as(*layers.corrected_outputs, right), right,
                                                  layers.padding),
                            right, dtype)) {
      return "with every layer giving the baseline's values, " + *difference;
    }
  }
  // One near tie changes every later token, and all that is computed from them.
  const bool may_meet_a_tie =
      layers.logits.defined()
          ? !layers.logits.to(layers.baseline_logits.scalar_type()).equal(layers.baseline_logits) ||
                layers.logits.scalar_type() != layers.baseline_logits.scalar_type()
          : layers.is_thorough && layers.corrected_outputs &&
                epsilon_of(dtype) > epsilon_of(at::kFloat);
  if (may_meet_a_tie && tokens_differ(actual, expected)) {
    return std::nullopt;
  }
  return output_difference(actual, expected, dtype, width);
}

/// Where tokens were drawn, the logits on the baseline's tokens stand for them.
std::optional<Loss> loss_of(const Outputs& actual, const Outputs& expected,
                            const LayerFindings& layers) {
  if (!layers.logits.defined()) {
    return measure_loss(actual, expected);
  }
  Loss loss =
      measure_loss({{"logits", layers.logits}}, {{"logits", layers.baseline_logits}}).value();
  if (tokens_differ(actual, expected)) {
    return loss;
  }
  std::optional<Loss> of_outputs = measure_loss(actual, expected);
  if (of_outputs) {
    of_outputs->accuracy.keep_worst(loss.accuracy);
    of_outputs->quality.merge(loss.quality);
  }
  return of_outputs;
}

}  // namespace
}  // namespace detail

std::optional<std::string> CheckContext::compare(const Outputs& actual, const Outputs& expected,
                                                 at::ScalarType precision) const {
  const detail::LayerFindings none;
  const detail::LayerFindings& layers =
      evidence != nullptr && evidence->layers ? *evidence->layers : none;
  const Outputs ours = detail::without_padded_tokens(actual, expected, layers.padding);
  const std::optional<detail::Loss> loss = detail::loss_of(ours, expected, layers);
  if (loss && metrics != nullptr) {
    *metrics = loss->metrics();
  }
  if (evidence != nullptr) {
    evidence->compared_all = std::ranges::equal(
        actual, outputs, [](const auto& a, const auto& b) { return a.second.is_same(b.second); });
  }
  if (tolerance && loss && (kernel_only || (loss->is_all && loss->accuracy.error <= *tolerance))) {
    return std::nullopt;
  }
  auto difference = detail::difference_in(ours, expected, baseline, layers,
                                          detail::coarser(precision, part_dtype).value());
  if (!difference || !loss || !std::isfinite(loss->accuracy.error)) {
    return difference;
  }
  if (evidence != nullptr && evidence->accepts_loss && !tolerance) {
    evidence->differs = true;
    return std::nullopt;
  }
  return loss->is_all ? fmt::format("{}; {}", *difference,
                                    detail::error_text(loss->accuracy.error, tolerance))
                      : fmt::format("{}; {}", *difference, detail::kQualityAdvice);
}

}  // namespace torchlap
