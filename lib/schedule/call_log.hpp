#pragma once

#include <map>
#include <optional>

#include "schedule/timeline.hpp"
#include "torchlap/results/results.hpp"

namespace torchlap::detail {

/// Turns the mixed runs of one workload into observations.
class CallLog {
 public:
  /// Adds two runs that gave each call to each kernel. Throws Unsupported if they did not make the
  /// same calls as each other and as all before them.
  void add(const std::string& backend, const Mix& mix, Timeline first, Timeline second);

  /// Missing if the backend has no runs.
  std::optional<PairedCalls> paired_calls(const std::string& backend) const;
  /// The baseline's share of its time in attention, in percent.
  std::optional<double> attention_share() const;

 private:
  /// What the baseline took for one piece of the run, in each of the first crossovers.
  struct Piece {
    bool in_attention = false;
    std::vector<double> seconds;
  };

  void add_baseline_pieces(const Timeline& first, const Timeline& second);
  void sum_baseline_pieces();

  /// The first run, which every other must be like.
  std::optional<Timeline> model_;
  /// The baseline's time for each call and what follows it, in the first crossover.
  std::vector<double> model_segments_;
  std::map<std::string, PairedCalls> backends_;
  std::vector<Piece> pieces_;
  double baseline_s_ = 0;
  double attention_s_ = 0;
  /// |ln(first run's time / second's)| of each crossover.
  std::vector<double> run_differences_;
};

}  // namespace torchlap::detail
