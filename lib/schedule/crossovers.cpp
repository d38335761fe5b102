#include "schedule/crossovers.hpp"

#include <algorithm>
#include <cmath>

#include "results/statistics.hpp"

namespace torchlap::detail {
namespace {

/// What one kernel leaves in the caches slows the calls that follow. A block lasts about this long,
/// so that most of that falls on the same kernel.
constexpr double kBlockSeconds = 2e-3;

std::vector<std::int64_t> blocks_for(const Timeline& run) {
  std::vector<std::vector<double>> seconds(run.parts.size());
  for (const TimedCall& call : run.calls) {
    seconds[call.kind].push_back(call.inside_s + call.after_s);
  }
  std::vector<std::int64_t> blocks;
  for (const std::vector<double>& of_kind : seconds) {
    // Whole groups of two blocks, with few calls left over.
    const auto calls = static_cast<double>(of_kind.size());
    const double total = calls < 2 ? 0 : calls * median(of_kind);
    const double groups = std::max(std::round(total / (2 * kBlockSeconds)), 1.0);
    blocks.push_back(std::max<std::int64_t>(static_cast<std::int64_t>(calls / (2 * groups)), 1));
  }
  return blocks;
}

}  // namespace

Crossovers::Crossovers(CellRunner& runner, std::string workload, Slot baseline_run)
    : runner_(runner), workload_(std::move(workload)), baseline_run_(std::move(baseline_run)) {}

Timeline Crossovers::run_mixed(const std::string& backend, const Mix& mix) {
  Slot slot = baseline_run_;
  slot.backend = backend;
  slot.mix = mix;
  Sample sample = runner_.sample(workload_, {&slot, 1}).at(0);
  if (!sample.timeline) {
    throw Unsupported(sample.reason.empty() ? Prepared().unmixable : sample.reason);
  }
  return std::move(*sample.timeline);
}

void Crossovers::take(const std::string& backend, std::uint64_t seed) {
  Mix mix{baseline_run_.backend, seed, blocks_};
  Timeline first = run_mixed(backend, mix);
  if (blocks_.empty()) {
    mix.blocks = blocks_ = blocks_for(first);
    if (std::ranges::any_of(blocks_, [](std::int64_t block) { return block > 1; })) {
      first = run_mixed(backend, mix);
    }
  }
  mix.flipped = true;
  log_.add(backend, mix, std::move(first), run_mixed(backend, mix));
}

}  // namespace torchlap::detail
