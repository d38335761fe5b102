#include "checks/output_watch.hpp"

#include <ATen/ATen.h>
#include <fmt/format.h>

#include <algorithm>

#include "checks/loss.hpp"
#include "torchlap/run/pipeline.hpp"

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
           !compare_outputs({*output}, {cold}, dtype);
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

bool OutputWatch::is_due(double call_seconds) {
  constexpr double kLongCallSeconds = 0.05;
  constexpr double kFirstSamples = 4;
  constexpr double kMinChance = 1.0 / 32;
  return random_ &&
         (call_seconds >= kLongCallSeconds || std::uniform_real_distribution()(*random_) <
                                                  std::max(kFirstSamples / ++samples_, kMinChance));
}

std::optional<std::string> OutputWatch::fault_in(const Outputs& outputs,
                                                 at::ScalarType dtype) const {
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
  const auto difference = compare_outputs(held, repeated_, dtype);
  if (!difference) {
    return std::nullopt;
  }
  return *difference + " (a pipeline whose outputs may change calls lap.outputs_vary())";
}

}  // namespace torchlap::detail
