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

/// Each output that has a plain counterpart becomes `change(output, counterpart)`.
template <class Change>
Outputs changed_by(Outputs outputs, const Outputs& expected, const Change& change) {
  for (auto& [name, output] : outputs) {
    const auto right = expected.find(name);
    if (right != expected.end() && is_plain(output) && is_plain(right->second)) {
      output = change(output, right->second);
    }
  }
  return outputs;
}

Outputs without_padded_tokens(Outputs outputs, const Outputs& expected, const at::Tensor& mask) {
  return changed_by(std::move(outputs), expected,
                    [&](const at::Tensor& ours, const at::Tensor& theirs) {
                      return without_padding(ours, theirs, mask);
                    });
}

/// Whole numbers of which at most a quarter differ become the expected ones.
Outputs without_few_ties(Outputs outputs, const Outputs& expected) {
  return changed_by(
      std::move(outputs), expected, [](const at::Tensor& ours, const at::Tensor& theirs) {
        const bool are_few =
            !ours.is_floating_point() && ours.sizes() == theirs.sizes() &&
            4 * ours.cpu().ne(theirs.cpu()).sum().item<std::int64_t>() <= ours.numel();
        return are_few ? theirs : ours;
      });
}

/// Whether something that a near tie decides differs: tokens, or the scores that top-k has banned.
bool choices_differ(const Outputs& outputs, const Outputs& expected) {
  const auto banned = [&](const Outputs& side, const Outputs& other) {
    return changed_by(side, other, [](const at::Tensor& ours, const at::Tensor& /*theirs*/) {
      return ours.is_floating_point() ? ours.isneginf() : ours;
    });
  };
  return tokens_differ(banned(outputs, expected), banned(expected, outputs));
}

/// The layers' findings, as they bear on one comparison of outputs.
class Judge {
 public:
  Judge(const Outputs& actual, const Outputs& expected, const Outputs& baseline,
        const LayerFindings& layers, at::ScalarType precision)
      : actual_(without_padded_tokens(actual, expected, layers.padding)),
        expected_(expected),
        layers_(layers),
        precision_(precision) {
    for (const at::ScalarType half : {at::kHalf, at::kBFloat16}) {
      dtype_ = epsilon_of(half) <= layers.epsilon ? coarser(dtype_, half).value() : dtype_;
    }
    if (layers.corrected_outputs) {
      const Outputs right = named_as(baseline, expected);
      const Outputs corrected =
          without_padded_tokens(named_as(*layers.corrected_outputs, right), right, layers.padding);
      // Rounding the baseline's values makes ties. Logits alone are given back unrounded.
      const bool has_ties =
          is_half() && !layers.logits.defined() && (layers.is_coarser || !layers.is_thorough);
      outside_layers_ =
          compare_outputs(has_ties ? without_few_ties(corrected, right) : corrected, right, dtype_);
    }
  }

  /// Where tokens were drawn, the logits on the baseline's tokens stand for them.
  std::optional<Loss> loss() const {
    std::optional<Loss> of_outputs = measure_loss(actual_, expected_);
    const bool parted = layers_.logits.defined() && choices_differ(actual_, expected_);
    if (!layers_.logits.defined() || (parted && !draws_as_baseline())) {
      return of_outputs;
    }
    Loss of_logits =
        measure_loss({{"logits", layers_.logits}}, {{"logits", layers_.baseline_logits}}).value();
    if (parted) {
      return of_logits;
    }
    if (of_outputs) {
      of_outputs->accuracy.keep_worst(of_logits.accuracy);
      of_outputs->quality.merge(of_logits.quality);
    }
    return of_outputs;
  }

  /// Why the backend computes something else, from its layers and then from its outputs.
  std::optional<std::string> difference() const {
    // A check may allow more than the dtypes that the layers were seen in.
    if (layers_.fault && epsilon_of(precision_) <= layers_.epsilon) {
      return layers_.fault;
    }
    constexpr double kRoundingsOfALayer = 8;
    for (const LayerError& layer : layers_.errors) {
      if (const double limit = std::max(layer.limit, kRoundingsOfALayer * epsilon_of(precision_));
          layers_.fault && layer.error > limit) {
        return fmt::format(
            "the layer {} gives a relative error of {:.2g} on the baseline's inputs, where "
            "rounding explains {:.2g}",
            layer.layer, layer.error, limit);
      }
    }
    if (layers_.logits.defined()) {
      if (const auto difference = uncorrected_difference({{"logits", layers_.logits}},
                                                         {{"logits", layers_.baseline_logits}})) {
        return "on the baseline's tokens, " + *difference;
      }
    }
    if (outside_layers_) {
      return "with every layer giving the baseline's values, " + *outside_layers_;
    }
    // One near tie changes every later token, and all that is computed from them.
    if (may_meet_a_tie() && draws_as_baseline() && choices_differ(actual_, expected_)) {
      return std::nullopt;
    }
    return uncorrected_difference(actual_, expected_);
  }

 private:
  bool is_half() const { return epsilon_of(dtype_) > epsilon_of(at::kFloat); }

  /// Whether the backend, given the baseline's values, makes the baseline's choices. One that
  /// samples in another way, stops sooner or has another prompt does not.
  bool draws_as_baseline() const {
    return layers_.corrected_outputs ? !outside_layers_
                                     : layers_.is_cut_short && measure_loss(actual_, expected_);
  }

  bool may_meet_a_tie() const {
    return layers_.logits.defined() ? !are_equal(layers_.logits, layers_.baseline_logits)
                                    : layers_.is_thorough && is_half();
  }

  std::optional<std::string> uncorrected_difference(const Outputs& ours,
                                                    const Outputs& theirs) const {
    const bool has_other_experts = layers_.routes && layers_.is_thorough && is_half();
    return output_difference(
        has_other_experts ? changed_by(ours, theirs, without_worst_rows) : ours, theirs, dtype_,
        layers_.is_thorough ? kWideLimits : 1);
  }

  Outputs actual_;
  const Outputs& expected_;
  const LayerFindings& layers_;
  /// The check's, and the coarser of that and the layers'.
  at::ScalarType precision_;
  at::ScalarType dtype_ = precision_;
  /// What differs even where every layer gives the baseline's values.
  std::optional<std::string> outside_layers_;
};

}  // namespace
}  // namespace detail

std::optional<std::string> compare_outputs(const Outputs& outputs, const Outputs& expected,
                                           at::ScalarType dtype) {
  const detail::SwapsOff unswapped;
  return detail::output_difference(outputs, expected, dtype, 1);
}

std::optional<std::string> CheckContext::compare(const Outputs& actual, const Outputs& expected,
                                                 at::ScalarType precision) const {
  const detail::SwapsOff unswapped;
  const detail::LayerFindings none;
  const detail::LayerFindings& layers =
      evidence != nullptr && evidence->layers ? *evidence->layers : none;
  const detail::Judge judge(actual, expected, baseline, layers,
                            detail::coarser(precision, part_dtype).value());
  const std::optional<detail::Loss> loss = judge.loss();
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
  auto difference = judge.difference();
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
