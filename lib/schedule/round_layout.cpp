#include "schedule/round_layout.hpp"

#include <algorithm>
#include <cmath>

#include "results/statistics.hpp"

namespace torchlap::detail {
namespace {

constexpr double kMinSampleSeconds = 0.002;
constexpr double kLeadInSeconds = 0.005;
constexpr double kLongCallSeconds = 0.1;
/// Carry-over is judged on this many observations of each backend, and ignored below this size.
constexpr std::size_t kCarryOverObservations = 6;
constexpr double kCarryOverLimit = 0.01;

std::int64_t calls_to_fill(double seconds, double call_seconds) {
  return static_cast<std::int64_t>(std::ceil(seconds / std::max(call_seconds, 1e-9)));
}

}  // namespace

RoundLayout::RoundLayout(std::vector<WarmedCell> warmed_cells)
    : warmed_cells_(std::move(warmed_cells)) {
  const auto [fastest, slowest] = std::ranges::minmax(warmed_cells_, {}, &WarmedCell::call_seconds);
  holds_ = fastest.call_seconds < kMinSampleSeconds &&
           std::ranges::all_of(warmed_cells_, &WarmedCell::wants_hold);
  if (std::ranges::all_of(warmed_cells_, &WarmedCell::batchable)) {
    // One count serves all, but must not make a far slower backend's sample take minutes.
    calls_ = std::min(calls_to_fill(kMinSampleSeconds, fastest.call_seconds),
                      calls_to_fill(kLongCallSeconds, slowest.call_seconds));
  }
  lead_ins_ = warmed_cells_.size() > 1;
}

std::int64_t RoundLayout::lead_in_calls(const WarmedCell& warmed) const {
  if (!lead_ins_ || !warmed.wants_lead_in || warmed.call_seconds > kLongCallSeconds) {
    return 0;
  }
  return std::max(calls_, calls_to_fill(kLeadInSeconds, warmed.cost_seconds));
}

std::vector<Slot> RoundLayout::next(std::mt19937_64& random) const {
  std::vector<WarmedCell> order = warmed_cells_;
  std::ranges::shuffle(order, random);
  std::vector<Slot> slots;
  for (const WarmedCell& warmed : order) {
    // A lead-in opens with a batch just like the sample, which shows what it would have cost there.
    // It is now and then a call longer: with a fixed number of calls in a round, a slow call that
    // comes at fixed intervals could always fall on the lead-in, or always on the sample.
    std::int64_t lead_in = lead_in_calls(warmed);
    lead_in += lead_in > 0 && random() % 4 == 0 ? 1 : 0;
    if (lead_in > 0) {
      slots.push_back({warmed.backend, calls_, false, holds_});
    }
    if (lead_in > calls_) {
      slots.push_back({warmed.backend, lead_in - calls_, false, holds_});
    }
    slots.push_back({warmed.backend, calls_, true, holds_});
  }
  return slots;
}

void RoundLayout::observe(std::span<const Slot> slots, std::span<const Sample> samples) {
  if (!lead_ins_) {
    return;
  }
  for (std::size_t first = 0, i = 0; i < slots.size(); ++i) {
    if (!slots[i].kept) {
      continue;
    }
    if (i > first && slots[i].backend != last_backend_ && samples[i].seconds > 0 &&
        samples[first].seconds > 0) {
      carry_over_[slots[i].backend].push_back(
          std::log(samples[first].seconds / samples[i].seconds));
    }
    last_backend_ = slots[i].backend;
    first = i + 1;
  }
  // Looking at ever longer gaps keeps the cost linear, and gives luck few chances to end lead-ins.
  ++rounds_;
  if (rounds_ % 8 != 0 || (rounds_ > 32 && (rounds_ & (rounds_ - 1)) != 0)) {
    return;
  }
  lead_ins_ = std::ranges::any_of(warmed_cells_, [&](const WarmedCell& warmed) {
    const std::vector<double>& seen = carry_over_[warmed.backend];
    return lead_in_calls(warmed) > 0 &&
           (seen.size() < kCarryOverObservations || std::abs(median(seen)) > kCarryOverLimit);
  });
}

void RoundLayout::remove(const std::string& backend) {
  std::erase_if(warmed_cells_, [&](const WarmedCell& warmed) { return warmed.backend == backend; });
}

Seconds RoundLayout::expected_duration() const {
  double seconds = 0;
  for (const WarmedCell& warmed : warmed_cells_) {
    seconds += static_cast<double>(calls_ + lead_in_calls(warmed)) * warmed.cost_seconds;
  }
  return Seconds(seconds);
}

}  // namespace torchlap::detail
