#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "core/json.hpp"
#include "torchlap/models/prompts.hpp"

// The forms of a prompt file. `column` is the column or key that the user chose, or "". Each
// function throws InputError with the place and cause.
namespace torchlap::models {

/// What `read_prompts` gives for a file with these bytes.
std::vector<Prompt> parse_prompts(std::string_view bytes, const std::filesystem::path& file,
                                  const std::string& column);

/// Adds the prompts of one JSON record, or of a list of them.
void add_prompt_records(const detail::Json& document, const std::string& column,
                        const std::string& where, std::vector<Prompt>& prompts);

/// Whether text shows itself to be a table of prompts, whatever its file's name.
bool looks_like_prompt_table(std::string_view text);
std::vector<Prompt> read_prompt_table(std::string_view text, const std::string& column,
                                      const std::string& source);

}  // namespace torchlap::models
