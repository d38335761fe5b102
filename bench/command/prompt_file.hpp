#pragma once

#include <string>

#include "torchlap/cli/command.hpp"
#include "torchlap/core/error.hpp"

namespace torchlap::command {

inline Flag prompt_column_flag(std::string& column) {
  return {"--prompt-column NAME", &column,
          "The prompt file's column or key, if not prompt, caption, text or question"};
}

/// Throws InputError.
inline void require_file_for_column(bool has_file, const std::string& column) {
  if (!has_file && !column.empty()) {
    throw InputError("--prompt-column needs --prompt-file");
  }
}

}  // namespace torchlap::command
