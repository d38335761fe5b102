#pragma once

#include <ATen/core/Tensor.h>

#include <map>
#include <vector>

#include "models/batching/latency.hpp"
#include "models/batching/scheduler.hpp"
#include "models/batching/traffic.hpp"

namespace torchlap::models {

/// One run as its clients see it, however it is batched: the clock, and every sequence's tokens.
class Service {
 public:
  /// `forced` is the "tokens" of another run, to be taken in place of the chosen ones, or
  /// undefined.
  Service(const LanguageModel& model, const BatchingOptions& options, const Requests& requests,
          Lap& lap, const at::Tensor& forced);

  const Decoder& decoder() const { return model_.decoder(); }
  const Requests& requests() const { return requests_; }
  Lap& lap() const { return lap_; }

  /// How many requests have arrived, after waiting until at least `least` have.
  std::int64_t arrived(std::int64_t least);
  /// The next token of each sequence, from its row of the logits. One that has ended stays so.
  std::vector<Scheduler::Drawn> draw(const at::Tensor& logits,
                                     const std::vector<std::int64_t>& sequences);
  /// Records the metrics. "tokens" is [sequences, longest output], filled up with -1. In a checked
  /// run, "logits" has those of some sequences' last tokens, which depend on all of their cache.
  Outputs finish();

 private:
  Seconds now() const;

  const LanguageModel& model_;
  const BatchingOptions& options_;
  const Requests& requests_;
  Lap& lap_;
  at::Tensor forced_;
  at::Tensor tokens_;
  std::vector<Timeline> timelines_;
  std::vector<bool> ended_;
  std::map<std::int64_t, at::Tensor> last_logits_;
  std::int64_t arrived_ = 0;
  Seconds start_;
};

}  // namespace torchlap::models
