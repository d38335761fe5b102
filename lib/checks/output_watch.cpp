#include "checks/output_watch.hpp"

#include <ATen/ATen.h>
#include <fmt/format.h>

#include <algorithm>

#include "checks/compare_outputs.hpp"
#include "checks/loss.hpp"

namespace torchlap::detail {

bool is_plain(const at::Tensor& output) {
  return output.defined() && output.layout() == at::kStrided && !output.is_nested() &&
         !output.is_quantized() && !output.is_meta();
}

void OutputWatch::keep_cold(const Outputs& outputs) {
  for (const auto& [name, output] : outputs) {
    if (is_plain(output)) {
      repeated_[name] = output.detach().to(at::kCPU, output.scalar_type(), false, /*copy=*/true);
    }
  }
}

bool OutputWatch::cold_run_gave(const Outputs& checked, at::ScalarType dtype) const {
  return std::ranges::all_of(repeated_, [&](const Outputs::value_type& cold) {
    const auto output = checked.find(cold.first);
    return output == checked.end() || !is_plain(output->second) ||
           !output_difference({*output}, {cold}, dtype);
  });
}

void OutputWatch::arm(const Outputs& checked, bool repeats, std::uint64_t seed) {
  std::erase_if(repeated_, [&](const Outputs::value_type& cold) {
    const auto output = checked.find(cold.first);
    return !repeats || output == checked.end() || !is_plain(output->second) ||
           !are_equal(cold.second, output->second.cpu());
  });
  for (const auto& [name, output] : checked) {
    if (!repeated_.contains(name) && is_plain(output) && all_finite(output)) {
      finite_.insert(name);
    }
  }
  random_.emplace(seed);
}

void OutputWatch::hold_the_rest(const Outputs& checked, double loss, bool needs_seed) {
  for (const auto& [name, output] : checked) {
    if (!repeated_.contains(name) && is_plain(output)) {
      near_[name] = output.cpu();
    }
  }
  loss_ = loss;
  needs_seed_ = needs_seed;
}

bool OutputWatch::is_due(double call_seconds) {
  constexpr double kLongCallSeconds = 0.05;
  constexpr double kFirstSamples = 4;
  constexpr double kMinChance = 1.0 / 32;
  return random_ &&
         (call_seconds >= kLongCallSeconds || std::uniform_real_distribution()(*random_) <
                                                  std::max(kFirstSamples / ++samples_, kMinChance));
}

std::optional<std::string> OutputWatch::fault_in(const Outputs& outputs, at::ScalarType dtype,
                                                 bool seeded) const {
  if (!random_) {
    return std::nullopt;
  }
  Outputs held;
  for (const auto& [name, output] : outputs) {
    if (repeated_.contains(name)) {
      held[name] = output;
    } else if (finite_.contains(name) && is_plain(output) && !all_finite(output)) {
      return fmt::format("'{}' is no longer finite", name);
    }
  }
  auto difference = output_difference(held, repeated_, dtype);
  if (!difference && !near_.empty() && (seeded || !needs_seed_) && !tokens_differ(outputs, near_)) {
    const Outputs ours = named_as(outputs, near_);
    const Outputs checked = named_as(near_, ours);
    difference = output_difference(ours, checked, dtype, kWideLimits);
    if (const auto loss = difference ? measure_loss(ours, checked) : std::nullopt;
        loss && loss->accuracy.error <= 2 * loss_) {
      return std::nullopt;
    }
  }
  if (!difference) {
    return std::nullopt;
  }
  return *difference + " (a pipeline whose outputs may change calls lap.outputs_vary())";
}

}  // namespace torchlap::detail
