#pragma once

#include "torchlap/attention/conformance.hpp"

namespace torchlap::command {

struct ConformFlags {
  std::vector<std::string> backends;
  std::vector<std::string> libraries;
  std::string device = "auto";
  std::vector<std::string> dtypes;
  std::vector<std::string> head_dims;
  std::vector<std::string> without;
  std::vector<std::string> cases;
  bool gradients = false;
  bool large = false;
  std::int64_t seed = 0;
  std::int64_t max_failures = attention::ConformanceOptions{}.max_failures;
  std::optional<std::int64_t> threads;
  double timeout = 600;
  double budget = 0;
};

}  // namespace torchlap::command
