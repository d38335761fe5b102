#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "torchlap/export.hpp"

namespace torchlap::models {

/// One record of a prompt file.
struct Prompt {
  /// What the model is given to continue.
  std::string text{};
  /// A data set's reference answer, whose length is how much a served request generates.
  std::string answer{};
  /// How much a served request generates, whatever its answer.
  std::optional<std::int64_t> output_tokens{};
};

/// Reads a prompt a line, a CSV or TSV table, JSON Lines or a JSON list (docs/reference/llm.md has
/// the forms). `column` names the column or key that holds the prompt, in place of the usual ones.
/// Throws InputError with the file, place and cause, also for a file with no prompt.
TORCHLAP_API std::vector<Prompt> read_prompts(const std::filesystem::path& file,
                                              const std::string& column = "");
/// A short text that differs for other prompts and is the same in every build, for `Study::fact`.
TORCHLAP_API std::string prompts_digest(const std::vector<std::string>& prompts);

}  // namespace torchlap::models
