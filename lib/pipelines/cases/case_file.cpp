#include <fmt/format.h>

#include <algorithm>
#include <unordered_map>

#include "core/files.hpp"
#include "core/strings.hpp"
#include "core/unicode.hpp"
#include "pipelines/cases/case.hpp"
#include "pipelines/cases/miopen_line.hpp"
#include "torchlap/core/error.hpp"

namespace torchlap::detail {
namespace {

using Words = std::vector<std::string>;

/// Composable Kernel's converter prints this before each command, among the profiler's own output.
constexpr std::string_view kConverterHeading = "ckprofiler command:";

/// These choose among ckProfiler's own kernels, and leave the problem as it is.
void drop_instance_flags(Words& line) {
  std::erase(line, "--list-instances");
  if (const auto flag = std::ranges::find(line, "--instance"); line.end() - flag > 1) {
    line.erase(flag, flag + 2);
  }
}

/// In lower case, without a comment, or the profiler's name that a pasted command starts with.
Words case_words(std::string_view line) {
  std::string text = lowercase(plain_spaces(line.substr(0, line.find('#'))));
  if (text.starts_with("['")) {  // older converters print the command as a Python list
    std::erase_if(text, [](char c) { return c == '[' || c == ']' || c == '\'' || c == ','; });
  }
  Words found = words(text);
  if (found.size() > 1 && found.front().ends_with("ckprofiler")) {
    found.erase(found.begin());
  }
  drop_instance_flags(found);
  return found;
}

bool is_converter_heading(const Line& line) {
  return lowercase(trim(plain_spaces(line.text))) == kConverterHeading;
}

bool is_miopen_log_line(const Words& line) {
  return line.front() == "miopen:" || line.front().starts_with("miopen(");
}

bool has_case_name(const Words& line) {
  return line.front() == "attention" || line.front().starts_with("grouped_conv");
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
  // The shortest cases have 5 settings, or 17 numbers.
  return settings >= 3 || numbers >= 12 ||
         (has_case_name(line) && (settings > 0 || (line.size() > 1 && parse_integer(line[1]))));
}

/// Whether a line of the converter's output, which no heading announced, is meant as a case.
bool is_case_among_output(const Words& line) {
  const auto is_setting = [](const std::string& word) {
    return word.find('=') != std::string::npos;
  };
  return (has_case_name(line) && resembles_case(line)) ||
         (line.size() > 1 && std::all_of(line.begin() + 1, line.end(), is_setting));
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

/// "q=1,024" and "scale=0,125" are each one number to their writer, and would be lists of two.
void require_plain_list(const std::string& word, const Words& values) {
  for (std::size_t i = 1; i < values.size(); ++i) {
    const std::string& value = values[i];
    const bool padded = value.size() > 1 && value[0] == '0' && value[1] >= '0' && value[1] <= '9';
    if (padded || (word.starts_with("scale=") && values[i - 1] == "0" && parse_integer(value))) {
      throw InputError(fmt::format(
          "'{}' in '{}' is ambiguous: a comma parts the values of a list, so write one number as "
          "1024 or 0.125",
          shorten(value, 40), shorten(word, 60)));
    }
  }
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
    require_plain_list(word, values);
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
  const std::vector<Line> lines = nonblank_lines(decode_text(bytes, source));
  const bool from_converter = std::ranges::any_of(lines, is_converter_heading);
  bool first = true;
  bool after_heading = false;
  for (const Line& line : lines) {
    const Words found = case_words(line.text);
    if (found.empty() || found.front().starts_with("//")) {
      continue;
    }
    const bool announced = std::exchange(after_heading, is_converter_heading(line));
    const bool may_be_header = std::exchange(first, false);
    const std::string plain = plain_spaces(line.text);
    const auto saved = saved_call_spec(std::string_view(line.text).substr(0, line.text.find('#')));
    const bool is_other_text = after_heading || is_miopen_log_line(found) ||
                               (from_converter ? !announced && !is_case_among_output(found)
                                               : may_be_header && !resembles_case(found));
    try {
      if (saved) {
        cases.add_saved_call(fs::path(source).parent_path() / saved->file);
      } else if (is_miopen_line(plain)) {
        for (const Words& direction : miopen_cases(plain)) {
          cases.add_line(direction);
        }
      } else if (!is_other_text) {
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
