#pragma once

#include <cstddef>
#include <random>
#include <span>
#include <string>
#include <vector>

#include "schedule/runner.hpp"

namespace torchlap::detail {

/// Decides what each round holds: the order of backends, the calls in a sample, and the untimed
/// lead-in that keeps one backend's leftovers out of the next one's time.
class RoundLayout {
 public:
  struct WarmedCell {
    std::string backend;
    double call_seconds = 0;
    /// The seconds of a call with its reset or cache flush.
    double cost_seconds = 0;
    bool batchable = true;
    bool wants_lead_in = true;
    bool wants_hold = false;
  };

  explicit RoundLayout(std::vector<WarmedCell> warmed_cells);

  std::vector<Slot> next(std::mt19937_64& random) const;
  /// Learns from a finished round whether lead-ins are still needed.
  void observe(std::span<const Slot> slots, std::span<const Sample> samples);
  void remove(const std::string& backend);

  /// Whether every backend is timed without its launch gaps. Either all are, or none is.
  bool holds() const { return holds_; }
  void stop_holding() { holds_ = false; }

  std::int64_t calls() const { return calls_; }
  /// From the warm-up's times.
  Seconds expected_duration() const;

 private:
  std::int64_t lead_in_calls(const WarmedCell& warmed) const;

  std::vector<WarmedCell> warmed_cells_;
  std::int64_t calls_ = 1;
  bool holds_ = false;
  bool lead_ins_ = false;
  std::int64_t rounds_ = 0;
  /// ln(time straight after another backend / time after itself).
  std::map<std::string, std::vector<double>> carry_over_;
  std::string last_backend_;
};

}  // namespace torchlap::detail
