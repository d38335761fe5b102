#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "torchlap/core/seconds.hpp"
#include "torchlap/models/llm.hpp"
#include "torchlap/models/prompts.hpp"

#include "torchlap/export.hpp"

namespace torchlap::models {

/// The requests that are served.
struct Traffic {
  /// When empty, a seeded mix of lengths. Those that do not fit the context are passed over.
  std::vector<Prompt> prompts{};
  /// How many requests there are. By default 100, or all of `prompts` if they are fewer.
  std::optional<std::int64_t> samples{};
  /// The longest prompt of the seeded mix.
  std::int64_t prompt_length = 128;
  /// The longest output. By default that of a prompt's answer, or else 64.
  std::optional<std::int64_t> max_new_tokens{};
  /// Puts one of four shared system prompts before each prompt.
  bool add_prefix = false;
  /// Sequences generated from each prompt.
  std::int64_t return_sequences = 1;
  /// Lets the model's end token cut an output short.
  bool stop_at_eos = false;
  /// Mean requests a second. By default all arrive at once.
  std::optional<double> request_rate{};
  /// The shape of the gamma distribution of the gaps: 1 is Poisson, and less is burstier.
  double burstiness = 1;
};

/// What a request must meet to count towards goodput.
struct LatencyLimits {
  /// Time to the first token, from the request's arrival. A limit that is missing is always met.
  std::optional<Seconds> ttft{};
  /// Mean time for each output token after the first.
  std::optional<Seconds> tpot{};
  /// Time to the last token, from the request's arrival.
  std::optional<Seconds> latency{};
};

/// vLLM's form, in milliseconds: "ttft:500", "tpot:50" or "e2el:4000". Throws InputError.
TORCHLAP_API LatencyLimits parse_latency_limits(const std::vector<std::string>& texts);

/// The model of `batching_pipeline`, and the requests that it serves.
struct BatchingOptions {
  /// By default the built-in "small".
  Checkpoint checkpoint{};
  /// By default the likeliest token.
  Sampling sampling{};
  /// By default 100 seeded requests, which arrive at once.
  Traffic traffic{};
  /// The metric `goodput` is the requests a second that meet all of these.
  LatencyLimits goodput{};
};

/// Serves the traffic by continuous batching over a paged KV cache. It reads the parameters
/// `num_blocks` (enough for all requests, within 4096 and half the free memory), `block_size` (32),
/// `max_batch_tokens` (512), `prefix_sharing` (on) and `compile` (off). With `padded_batch=N` it
/// serves padded batches of N, one after another, instead.
///
/// Its `load` throws InputError for a bad checkpoint or a request larger than the whole pool.
TORCHLAP_API std::shared_ptr<Pipeline> batching_pipeline(BatchingOptions options);

/// The kernel "paged", for the CPU: it decodes from fp32 blocks where they lie, with no gather.
TORCHLAP_API attention::Kernel paged_kernel();

}  // namespace torchlap::models
