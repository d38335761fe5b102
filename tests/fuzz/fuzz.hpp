#pragma once

#include <array>
#include <random>
#include <source_location>
#include <string>
#include <string_view>

namespace torchlap::fuzz {

// Each entry gives any bytes to one parser, and checks what comes back. It may throw InputError.
// Any other exception is a fault.
void case_lines(std::string_view bytes);
void input_spec(std::string_view bytes);
void iree_golden(std::string_view bytes);
void npy(std::string_view bytes);
void prompts(std::string_view bytes);
void results_json(std::string_view bytes);
void safetensors(std::string_view bytes);
void text(std::string_view bytes);
void tokenizer(std::string_view bytes);

struct Entry {
  /// Also the name of its folder in seeds/.
  std::string_view name;
  void (*run)(std::string_view bytes);
};

inline constexpr std::array kEntries{
    Entry{"case_lines", case_lines},   Entry{"input_spec", input_spec},
    Entry{"iree_golden", iree_golden}, Entry{"npy", npy},
    Entry{"prompts", prompts},         Entry{"results_json", results_json},
    Entry{"safetensors", safetensors}, Entry{"text", text},
    Entry{"tokenizer", tokenizer},
};

/// Whether the parser took the bytes. Throws on a fault.
bool accepts(const Entry& entry, std::string_view bytes);

/// Throws std::logic_error unless a property holds.
void expect(bool holds, std::source_location where = std::source_location::current());

/// One random edit: of bytes, or of a whole number or string, which keeps the syntax around it.
void mutate(std::string& bytes, std::mt19937& random);

}  // namespace torchlap::fuzz
