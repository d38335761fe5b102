#include "attention/hooks/package_source.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <set>

#include "core/files.hpp"
#include "core/strings.hpp"

namespace torchlap::attention::detail {
namespace {

/// The names in a line of code. One whose address is taken keeps its `&`.
std::vector<std::string> identifiers_in(std::string line) {
  std::ranges::replace_if(
      line, [](unsigned char c) { return std::isalnum(c) == 0 && c != '_' && c != '&'; }, ' ');
  return torchlap::detail::words(line);
}

/// The buffers that a call fills, which it is passed as `&buf2_handle`.
std::vector<std::string> results_of_call(const std::string& line) {
  constexpr std::string_view kSuffix = "_handle";
  std::vector<std::string> buffers;
  for (const std::string& name : identifiers_in(line)) {
    if (name.starts_with('&') && name.ends_with(kSuffix)) {
      buffers.push_back(name.substr(1, name.size() - kSuffix.size() - 1));
    }
  }
  return buffers;
}

/// Whether the line does more with one of the buffers than to take it over or to free it.
bool reads_any(const std::string& line, const std::set<std::string>& buffers) {
  return std::ranges::any_of(identifiers_in(line), [&](const std::string& name) {
    const std::string buffer = name.starts_with('&') ? name.substr(1) : name;
    return buffers.contains(buffer) && line != buffer + ".reset();" &&
           line != fmt::format("RAIIAtenTensorHandle {0}({0}_handle);", buffer);
  });
}

}  // namespace

LogSumExpUse log_sum_exp_use(std::string_view source, std::string_view entry) {
  const std::string call = fmt::format("{}(", entry);
  std::set<std::string> buffers;
  for (const torchlap::detail::Line& line : torchlap::detail::nonblank_lines(source)) {
    if (line.text.starts_with("//")) {
      continue;
    }
    if (!buffers.empty() && reads_any(line.text, buffers)) {
      return LogSumExpUse::read;
    }
    if (line.text.find(call) != std::string::npos) {
      const std::vector<std::string> results = results_of_call(line.text);
      if (results.size() < 2) {
        return LogSumExpUse::unknown;
      }
      buffers.insert(results[1]);
    }
  }
  return buffers.empty() ? LogSumExpUse::unknown : LogSumExpUse::unread;
}

bool compiles_attention(std::string_view source) {
  // The names of generated kernels, and the comments on their calls, list the operators in them.
  const auto has = [&](std::string_view name) { return source.find(name) != std::string::npos; };
  return has("flex_attention") || (has("softmax") && has("bmm"));
}

}  // namespace torchlap::attention::detail
