#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "core/json.hpp"

namespace torchlap::models {

/// The "normalizer" of a tokenizer.json.
class Normalizer {
 public:
  /// Throws InputError.
  Normalizer(const detail::SortedJson& stage, const std::string& source);

  /// It takes and gives valid UTF-8.
  std::string operator()(std::string_view text) const;

 private:
  std::vector<std::function<std::string(std::string_view)>> steps_;
};

}  // namespace torchlap::models
