#include <fmt/format.h>

#include <algorithm>
#include <unordered_map>

#include "core/files.hpp"
#include "core/strings.hpp"
#include "core/unicode.hpp"
#include "pipelines/cases/case.hpp"
#include "torchlap/core/error.hpp"

namespace torchlap::detail {
namespace {

using Words = std::vector<std::string>;

/// In lower case, without a comment, or the profiler's name that a pasted command starts with.
Words case_words(std::string_view line) {
  Words found = words(lowercase(line.substr(0, line.find('#'))));
  if (found.size() > 1 && found.front().ends_with("ckprofiler")) {
    found.erase(found.begin());
  }
  return found;
}

/// A first line that is a mistyped case must be reported, and not taken for a header.
bool resembles_case(const Words& line) {
  const std::string text = join(line, " ");
  const auto is_digit = [](char c) { return c >= '0' && c <= '9'; };
  int numbers = 0;
  for (std::size_t i = 1; i < text.size(); ++i) {
    numbers += is_digit(text[i]) && !is_digit(text[i - 1]) ? 1 : 0;
  }
  const auto settings = std::ranges::count(text, '=');
  const bool named = line.front() == "attention" || line.front().starts_with("grouped_conv");
  // The shortest cases have 5 settings, or 17 numbers.
  return settings >= 3 || numbers >= 12 ||
         (named && (settings > 0 || (line.size() > 1 && parse_integer(line[1]))));
}

Case case_from(const Words& line) {
  if (!line.empty() && (line.front() == "attention" || line.front().starts_with("layout="))) {
    return attention::detail::parse_spec(line, true);
  }
  if (!line.empty() && is_convolution_name(line.front())) {
    return parse_convolution(line);
  }
  throw InputError(
      fmt::format("a case starts with attention, grouped_conv_fwd, grouped_conv_bwd_data or "
                  "grouped_conv_bwd_weight, not '{}'",
                  line.empty() ? "" : shorten(line.front(), 40)));
}

/// For each word, what it stands for: "q=1,2" gives "q=1" and "q=2".
std::vector<Words> word_choices(const Words& line) {
  std::vector<Words> choices;
  choices.reserve(line.size());
  for (const std::string& word : line) {
    // A long name is no name of ours, and repeating it for each value would take quadratic room.
    const auto equals = std::string_view(word).substr(0, 32).find('=');
    if (equals == std::string::npos) {
      choices.push_back({word});
      continue;
    }
    Words values = split(word.substr(equals + 1), ',');
    for (std::string& value : values) {
      value.insert(0, word, 0, equals + 1);
    }
    choices.push_back(std::move(values));
  }
  return choices;
}

class CaseList {
 public:
  /// Adds the product of the line's lists. The last list varies fastest.
  void add_line(const Words& line) {
    const std::vector<Words> choices = word_choices(line);
    const std::size_t count = reserve(choices);
    Words one(line.size());
    for (std::size_t index = 0; index < count; ++index) {
      std::size_t rest = index;
      for (std::size_t word = one.size(); word-- > 0;) {
        one[word] = choices[word][rest % choices[word].size()];
        rest /= choices[word].size();
      }
      add(one);
    }
  }

  void add_saved_call(const fs::path& file) {
    reserve({Words{file.string()}});
    if (places_.try_emplace(file.string(), workloads_.size()).second) {
      workloads_.push_back({.name = file.string()});
    }
  }

  std::vector<Workload> take() { return std::move(workloads_); }

 private:
  std::size_t reserve(const std::vector<Words>& choices) {
    std::size_t count = 1;
    std::size_t bytes = 0;
    for (const Words& values : choices) {
      count = std::min(count * values.size(), kMaxCases + 1);
      bytes += std::ranges::max(values, {}, &std::string::size).size() + 1;
    }
    cases_ += count;
    bytes_ += count * bytes;
    if (cases_ > kMaxCases) {
      throw InputError(
          fmt::format("the file expands to more than the limit of {} cases", kMaxCases));
    }
    if (bytes_ > kMaxExpandedBytes) {
      throw InputError(fmt::format("the file expands to more than the limit of {} MiB",
                                   kMaxExpandedBytes >> 20U));
    }
    return count;
  }

  void add(const Words& line) {
    const Case parsed = case_from(line);
    const auto* conv = std::get_if<ConvolutionCase>(&parsed);
    const std::string name =
        conv != nullptr ? join(line, " ") : workload_name(std::get<CaseSpec>(parsed));
    const auto [place, added] =
        places_.try_emplace(conv != nullptr ? case_identity(*conv) : name, workloads_.size());
    if (added) {
      workloads_.push_back({.name = name, .check = false});
    }
    workloads_[place->second].check |= conv == nullptr || conv->verify;
  }

  std::vector<Workload> workloads_;
  std::unordered_map<std::string, std::size_t> places_;
  std::size_t cases_ = 0;
  std::size_t bytes_ = 0;
};

}  // namespace

Case parse_case(std::string_view line) {
  if (auto saved = saved_call_spec(line)) {
    return std::move(*saved);
  }
  return case_from(case_words(line));
}

std::vector<Workload> parse_cases(std::string_view bytes, const std::string& source) {
  CaseList cases;
  bool first = true;
  for (const Line& line : nonblank_lines(decode_text(bytes, source))) {
    const Words found = case_words(line.text);
    if (found.empty() || found.front().starts_with("//")) {
      continue;
    }
    const auto saved = saved_call_spec(std::string_view(line.text).substr(0, line.text.find('#')));
    if (std::exchange(first, false) && !saved && !resembles_case(found)) {
      continue;
    }
    try {
      if (saved) {
        cases.add_saved_call(fs::path(source).parent_path() / saved->file);
      } else {
        cases.add_line(found);
      }
    } catch (const InputError& error) {
      throw InputError(
          fmt::format("{}: line {}: {}", source, line.number, printable(error.what())));
    }
  }
  std::vector<Workload> workloads = cases.take();
  if (workloads.empty()) {
    throw InputError(
        source + ": no line is a case, such as 'attention batch=2 heads=8 q=1024 kv=1024 dim=64'");
  }
  return workloads;
}

}  // namespace torchlap::detail
