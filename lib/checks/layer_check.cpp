#include "checks/layer_check.hpp"

#include <ATen/ATen.h>
#include <fmt/format.h>

#include <algorithm>

#include "checks/layer_replay.hpp"
#include "checks/rows.hpp"
#include "core/quantities.hpp"

namespace torchlap::detail {
namespace {

bool is_past_limit(const ComparedValue& value) { return value.error > value.limit; }

LayerReplay replay(const LayerRecord& baseline, const ReplayOptions& options, const RunInside& run,
                   Outputs* outputs = nullptr) {
  LayerReplay found;
  Outputs given = run([&](const auto& once) { found = replay_layers(baseline, options, once); });
  if (outputs != nullptr) {
    *outputs = std::move(given);
  }
  return found;
}

/// Some layers amplify rounding, as where large terms cancel. So each value that is past the plain
/// limit is made again from inputs that are one rounding off, and may be wrong by a few times as
/// much as that moved it.
void allow_for_amplified_rounding(LayerReplay& found, const LayerRecord& baseline,
                                  const RunInside& run) {
  ReplayOptions options{.jitter = true};
  std::map<std::string, ComparedValue*> suspects;
  for (ComparedValue& value : found.values) {
    if (is_past_limit(value)) {
      options.wanted.insert(value.key);
      suspects[value.key] = &value;
    }
  }
  for (const ComparedValue& jittered : replay(baseline, options, run).values) {
    if (!jittered.ours.defined()) {
      continue;
    }
    ComparedValue& value = *suspects.at(jittered.key);
    const std::vector<double> errors = row_errors(value.ours, value.theirs);
    const std::vector<double> moves = row_errors(jittered.ours, value.ours);
    // One row can happen to move little.
    const double least_move = 0.3 * std::ranges::max(moves);
    const double plain = value.limit;
    double worst = 0;
    for (std::size_t row = 0; row < errors.size() && std::isfinite(least_move); ++row) {
      const double limit = std::max(plain, 2.5 * std::max(moves[row], least_move));
      if (errors[row] / limit > worst) {
        worst = errors[row] / limit;
        value.error = errors[row];
        value.limit = limit;
      }
    }
  }
}

/// A backend may compute the same in another way, as when it folds a norm into the next layer. Then
/// one layer differs and a later one makes up for it, once the first is left uncorrected. An input
/// may also differ where its layer does not read it. Gives the keys of the values that are neither.
std::set<std::string> true_faults(const LayerReplay& found, const LayerRecord& baseline,
                                  const RunInside& run) {
  ReplayOptions options;
  std::set<std::string> failed;
  for (const ComparedValue& value : found.values) {
    options.replace_within[value.key] = value.limit;
    if (is_past_limit(value)) {
      failed.insert(value.key);
    } else if (value.ours.defined()) {  // its limit is that of one row
      options.replace_within[value.key] =
          2 * std::ranges::max(row_errors(value.ours, value.theirs));
    }
  }
  std::set<std::string> faults;
  std::set<std::string> in_a_row;
  bool reached_an_output = false;
  for (const ComparedValue& value : replay(baseline, options, run).values) {
    const bool is_output = value.taker.empty();
    if (is_past_limit(value)) {
      reached_an_output = reached_an_output || is_output;
      if (failed.contains(value.key)) {
        in_a_row.insert(value.key);
      }
    } else if (is_output) {
      if (std::exchange(reached_an_output, false) && !failed.contains(value.key)) {
        faults.merge(in_a_row);
      }
      in_a_row.clear();
    }
  }
  faults.merge(in_a_row);
  return faults;
}

std::string fault_text(const ComparedValue& value) {
  return fmt::format(
      "the layer {} {} a relative error of {:.2g} on the baseline's inputs{}, where rounding "
      "explains {:.2g}",
      value.maker, value.taker.empty() ? "gives" : fmt::format("passes to {}", value.taker),
      value.error, value.step > 0 ? fmt::format(" in step {}", value.step + 1) : "", value.limit);
}

std::optional<std::string> first_fault(LayerReplay& found, const LayerRecord& baseline,
                                       const RunInside& run) {
  if (std::ranges::any_of(found.values, is_past_limit)) {
    allow_for_amplified_rounding(found, baseline, run);
  }
  if (std::ranges::none_of(found.values, is_past_limit)) {
    return std::nullopt;
  }
  const std::set<std::string> faults = true_faults(found, baseline, run);
  std::erase_if(found.values, [&](const ComparedValue& value) {
    return is_past_limit(value) && !faults.contains(value.key);
  });
  const auto first = std::ranges::find_if(found.values, is_past_limit);
  return first == found.values.end() ? std::nullopt : std::optional(fault_text(*first));
}

std::vector<LayerError> errors_by_layer(const std::vector<ComparedValue>& values) {
  std::vector<LayerError> errors;
  std::map<std::string, std::size_t> places;
  for (const ComparedValue& value : values) {
    constexpr double kMaxError = 1e9;  // JSON has no infinity
    const LayerError own{value.maker, std::min(value.error, kMaxError), value.limit};
    const auto [place, is_new] = places.try_emplace(value.maker, errors.size());
    if (is_new) {
      errors.push_back(own);
    } else if (LayerError& worst = errors[place->second];
               own.error / own.limit > worst.error / worst.limit) {
      worst = own;
    }
  }
  return errors;
}

std::string coverage_text(const LayerReplay& found, const LayerRecord& baseline) {
  if (found.values.empty()) {
    return "none lined up with the baseline's, so the final outputs decide";
  }
  const std::string calls = format_count(found.compared_calls, "call") + " compared";
  if (found.opened_steps.empty()) {
    return calls + ", of the outermost layers alone";
  }
  return fmt::format("{}: {} in {} of {}{}", calls,
                     found.is_thorough ? "every layer" : "some layers", found.opened_steps.size(),
                     format_count(baseline.steps, "step"),
                     found.is_complete ? "" : "; not every step lined up or was kept");
}

}  // namespace

LayerFindings check_layers(const LayerRecord& baseline, const RunInside& run) {
  Outputs corrected;
  LayerReplay found = replay(baseline, {}, run, &corrected);
  LayerFindings findings{
      .coverage = coverage_text(found, baseline),
      .epsilon = found.epsilon,
      .is_thorough = found.is_thorough,
      .is_cut_short = found.is_cut_short,
      .routes = found.routes,
      .is_coarser = found.is_coarser,
      // The outputs of many steps are not laid out as the first one's tokens are.
      .padding = baseline.steps == 1 ? found.padding : at::Tensor()};
  if (found.is_complete) {
    findings.corrected_outputs = std::move(corrected);
  }
  findings.fault = first_fault(found, baseline, run);
  findings.errors = errors_by_layer(found.values);
  if (found.has_logits) {
    const LayerReplay on_tokens = replay(baseline, {.every_layer = false}, run);
    if (!on_tokens.our_logits.empty()) {
      findings.logits = at::cat(on_tokens.our_logits);
      findings.baseline_logits = at::cat(on_tokens.their_logits);
    }
  }
  return findings;
}

}  // namespace torchlap::detail
