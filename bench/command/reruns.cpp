#include "reruns.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>

#include "subcommands.hpp"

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

std::string command_text(Arguments words) {
  std::ranges::transform(words, words.begin(), shell_word);
  return fmt::format("{}", fmt::join(words, " "));
}

}  // namespace

Reruns::Reruns(ConformFlags flags, std::string backend, BeginStep begin_step)
    : flags_(std::move(flags)), backend_(std::move(backend)), begin_step_(std::move(begin_step)) {}

bool Reruns::fail(const std::vector<std::string>& lines) {
  const auto [known, is_new] = failed_.try_emplace(fmt::format("{}", fmt::join(lines, " then ")));
  if (is_new) {
    Arguments arguments = rerun_arguments(flags_, backend_, lines);
    arguments.insert(arguments.end(), {"--max-failures", "1"});
    known->second =
        run_in_worker(arguments, Seconds(flags_.timeout), {}, begin_step_).exit_status == 1;
  }
  return known->second;
}

std::string Reruns::command(const std::string& line) const {
  return command_text(rerun_arguments(flags_, backend_, {line}));
}

std::string Reruns::checked_command(const std::string& line) {
  if (fail({line})) {
    return command(line);
  }
  Arguments words = rerun_arguments(flags_, backend_, flags_.cases);
  words.insert(words.end(), {"--seed", std::to_string(flags_.seed)});
  if (!flags_.head_dims.empty()) {
    words.insert(words.end(), {"--head-dims", fmt::format("{}", fmt::join(flags_.head_dims, ","))});
  }
  if (flags_.budget > 0) {
    words.insert(words.end(), {"--budget", fmt::format("{}", flags_.budget)});
  }
  return command_text(words);
}

}  // namespace torchlap::command
