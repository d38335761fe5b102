#pragma once

#include <cstdint>
#include <vector>

#include "models/llm/language_model.hpp"
#include "torchlap/models/batching.hpp"

namespace torchlap::models {

struct Request {
  Tokens prompt;
  std::int64_t output_tokens;
  /// From the start of the run.
  Seconds arrival{0};
  /// Tokens that were asked for beyond `output_tokens`, for which the context has no room.
  std::int64_t cut_tokens = 0;
};

struct Requests {
  /// In order of arrival. Request r gives the sequences from r * `returns` on.
  std::vector<Request> all;
  std::int64_t returns = 1;
  /// Prompts that were empty or did not fit the context.
  std::int64_t passed_over = 0;

  std::int64_t sequences() const { return std::ssize(all) * returns; }
  const Request& of(std::int64_t sequence) const { return all[sequence / returns]; }
  std::int64_t longest_prompt() const;
  std::int64_t longest_output() const;
};

/// Throws InputError.
Requests make_requests(const Traffic& traffic, const LanguageModel& model, std::uint64_t seed);

}  // namespace torchlap::models
