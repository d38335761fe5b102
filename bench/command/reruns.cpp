#include "reruns.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>

namespace torchlap::command {
namespace {

std::string shell_word(const std::string& word) {
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || std::string_view("_-+=:./,").find(c) != std::string_view::npos;
  };
  if (std::ranges::all_of(word, is_plain)) {
    return word;
  }
  std::string quoted = "'";
  for (const char c : word) {
    quoted += c == '\'' ? R"('\'')" : std::string(1, c);
  }
  return quoted + "'";
}

Arguments rerun_arguments(const ConformFlags& flags, const std::string& backend,
                          const std::vector<std::string>& lines) {
  Arguments words{"torchlap", "conform"};
  for (const std::string& library : flags.libraries) {
    words.insert(words.end(), {"--load", library});
  }
  words.insert(words.end(), {"--backends", backend, "--device", flags.device});
  for (const auto& [flag, list] :
       {std::pair{"--dtype", flags.dtypes}, {"--without", flags.without}}) {
    if (!list.empty()) {
      words.insert(words.end(), {flag, fmt::format("{}", fmt::join(list, ","))});
    }
  }
  for (const auto& [flag, is_on] :
       {std::pair{"--gradients", flags.gradients}, {"--large", flags.large}}) {
    if (is_on) {
      words.emplace_back(flag);
    }
  }
  if (flags.timeout != ConformFlags{}.timeout) {
    words.insert(words.end(), {"--timeout", fmt::format("{}", flags.timeout)});
  }
  if (flags.threads) {
    words.insert(words.end(), {"--threads", std::to_string(*flags.threads)});
  }
  for (const std::string& line : lines) {
    words.insert(words.end(), {"--case", line});
  }
  return words;
}

}  // namespace

Reruns::Reruns(Arguments arguments, ConformFlags flags, std::string backend, BeginStep begin_step)
    : arguments_(std::move(arguments)),
      flags_(std::move(flags)),
      backend_(std::move(backend)),
      begin_step_(std::move(begin_step)) {}

bool Reruns::fail(const std::vector<std::string>& lines) {
  const auto [known, is_new] = failed_.try_emplace(fmt::format("{}", fmt::join(lines, " then ")));
  if (is_new) {
    Arguments arguments = rerun_arguments(flags_, backend_, lines);
    arguments.insert(arguments.end(), {"--max-failures", "1"});
    begin_step_("");
    known->second =
        run_in_worker(arguments, Seconds(flags_.timeout), {}, begin_step_).exit_status == 1;
  }
  return known->second;
}

std::string Reruns::command(const std::string& line) {
  Arguments words = fail({line}) ? rerun_arguments(flags_, backend_, {line}) : arguments_;
  words.front() = "torchlap";
  std::ranges::transform(words, words.begin(), shell_word);
  return fmt::format("{}", fmt::join(words, " "));
}

}  // namespace torchlap::command
