#pragma once

#include <cstddef>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "torchlap/core/params.hpp"
#include "torchlap/core/text.hpp"

// Keeps tokens, keys and passwords out of all that is stored or printed.
namespace torchlap::detail {

/// What stands in place of a secret.
inline constexpr std::string_view kHiddenValue = "***";

/// Whether a setting is named as secrets are, such as HF_TOKEN or api_key but not eos_token, and
/// its value is more than a switch or a count.
bool is_secret(std::string_view name, std::string_view value);

/// The secrets that some settings hold, to be taken out of any text that repeats them.
class Secrets {
 public:
  /// The secrets on this process's command line and in its environment.
  static Secrets of_this_process();

  /// Takes the value if it is a secret, or else the password of a URL in it.
  void add(std::string_view name, std::string_view value);
  void add(const Params& settings);
  void add(const Secrets& others);
  /// Takes each NAME=VALUE in `text`. A value runs up to any of the characters `ends`.
  void add_settings(std::string_view text, std::string_view ends);
  /// Takes `--name value`, `--name=value` and the settings within arguments.
  void add_arguments(const std::vector<std::string>& arguments);

  std::string hide(std::string_view text) const;
  Params hide(const Params& settings) const;
  /// How many bytes at the end of `text` could be the start of a secret. A stream holds them back
  /// until it has more.
  std::size_t undecided_bytes(std::string_view text) const;

 private:
  struct LongestFirst {
    bool operator()(const std::string& a, const std::string& b) const {
      return a.size() != b.size() ? a.size() > b.size() : a < b;
    }
  };
  std::map<std::string, std::string, LongestFirst> replacements_;
};

}  // namespace torchlap::detail
