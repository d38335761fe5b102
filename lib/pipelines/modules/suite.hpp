#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <vector>

// Modules and the calls made of them, as values. No libtorch here.
namespace torchlap::detail {

inline constexpr int kSuiteFormat = 1;
inline constexpr std::int64_t kMaxRepeat = 10'000;
inline constexpr std::size_t kMaxSuiteList = 10'000;

struct ModuleSource {
  std::filesystem::path file{};
  std::string function{};
  std::filesystem::path parameters{};
  /// The dtype that its weights are converted to, or "" for their own.
  std::string dtype{};

  auto operator<=>(const ModuleSource&) const = default;
};

/// A call that takes its inputs from named values, and leaves its outputs there.
struct ChainStep {
  std::string name{};
  ModuleSource source{};
  std::vector<std::string> inputs{};
  /// With none, the outputs are named by their place.
  std::vector<std::string> outputs{};
  std::int64_t repeat = 1;
  /// A value that is set to the number of each repeat, from 0.
  std::string counter{};
};

/// What one workload runs. A module alone is a chain of one step.
struct Chain {
  std::string name{};
  /// Input specs by the name of their value.
  std::map<std::string, std::string> inputs{};
  std::vector<ChainStep> steps{};
  /// Specs of the last step's outputs.
  std::vector<std::string> expected{};
  /// The device must match a name in each list.
  std::vector<std::vector<std::string>> devices{};
  /// Where the files in specs are.
  std::filesystem::path folder{};
  /// By input, the limit below which whole numbers are drawn where its spec has no value. Any
  /// other such input is zeros.
  std::map<std::string, std::int64_t> draw_limits{};
};

Chain single_call(const std::string& name, const ModuleSource& source,
                  const std::vector<std::string>& inputs);

struct Suite {
  std::string name{};
  std::vector<Chain> entries{};
};

/// Reads the bytes of the suite file at `file`. Throws InputError with the file, entry and cause.
Suite parse_suite(std::string_view bytes, const std::filesystem::path& file);

}  // namespace torchlap::detail
