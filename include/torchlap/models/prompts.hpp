#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace torchlap::models {

struct Prompt {
  std::string text{};
  /// A data set's reference answer, whose length is how much a served request generates.
  std::string answer{};
  /// How much a served request generates, whatever its answer.
  std::optional<std::int64_t> output_tokens{};
};

/// Reads a prompt a line, JSON Lines or a JSON list, ShareGPT and GSM8K records included. Throws
/// InputError with the file, place and cause, also for a file with no prompt.
std::vector<Prompt> read_prompts(const std::filesystem::path& file);

}  // namespace torchlap::models
