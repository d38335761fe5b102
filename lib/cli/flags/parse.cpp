#include "cli/flags/parse.hpp"

#include <fmt/format.h>

#include <CLI/CLI.hpp>

#include "core/strings.hpp"
#include "core/unicode.hpp"
#include "torchlap/core/error.hpp"
#include "torchlap/core/params.hpp"

namespace torchlap::detail {
namespace {

// CLI11 splits the command line. Values are converted here, so that "010" is ten and "nan" no
// number.
class Assign {
 public:
  Assign(const Flag& flag, const std::string& text) : flag_(flag), text_(text) {}

  void operator()(bool* target) const { *target = parse_bool(text_).value_or(true); }
  void operator()(std::int64_t* target) const {
    *target = bounded(parse_integer(text_), "a whole number");
  }
  void operator()(double* target) const { *target = bounded(parse_real(text_), "a number"); }
  void operator()(std::string* target) const {
    const auto choice = std::ranges::find(flag_.choices, lowercase(text_), lowercase);
    if (!flag_.choices.empty() && choice == flag_.choices.end()) {
      reject("one of " + join(flag_.choices, ", "));
    }
    *target = flag_.choices.empty() ? text_ : *choice;
  }
  void operator()(std::vector<std::string>* target) const {
    for (const std::string& part : flag_.comma_separated ? split(text_, ',') : std::vector{text_}) {
      if (flag_.comma_separated && trim(part).empty()) {
        reject("a list with no empty entry");
      }
      const std::string entry(flag_.comma_separated ? trim(part) : part);
      Assign(flag_, entry)(&target->emplace_back());
    }
  }
  template <class T>
  void operator()(std::optional<T>* target) const {
    (*this)(&target->emplace());
  }

 private:
  template <class T>
  T bounded(std::optional<T> value, const std::string& kind) const {
    if (!value) {
      reject(kind);
    }
    if (flag_.min && static_cast<double>(*value) < *flag_.min) {
      reject(fmt::format("at least {}", *flag_.min));
    }
    if (flag_.max && static_cast<double>(*value) > *flag_.max) {
      reject(fmt::format("at most {}", *flag_.max));
    }
    return *value;
  }

  [[noreturn]] void reject(const std::string& expected) const {
    throw InputError(fmt::format("{} is '{}', but must be {}", first_name(flag_), text_, expected));
  }

  const Flag& flag_;
  const std::string& text_;
};

std::string shown_default(const Flag& flag) {
  if (const auto* integer = std::get_if<std::int64_t*>(&flag.target)) {
    return std::to_string(**integer);
  }
  if (const auto* real = std::get_if<double*>(&flag.target)) {
    return fmt::format("{}", **real);
  }
  if (const auto* text = std::get_if<std::string*>(&flag.target)) {
    return **text;
  }
  return "";
}

std::string value_name(const Flag& flag) {
  if (const std::size_t space = flag.names.find(' '); space != std::string::npos) {
    return flag.names.substr(space + 1);
  }
  if (!flag.choices.empty()) {
    return join(flag.choices, "|");
  }
  if (std::holds_alternative<std::int64_t*>(flag.target) ||
      std::holds_alternative<std::optional<std::int64_t>*>(flag.target)) {
    return "N";
  }
  if (std::holds_alternative<double*>(flag.target) ||
      std::holds_alternative<std::optional<double>*>(flag.target)) {
    return "X";
  }
  return flag.comma_separated ? "A,B" : "TEXT";
}

CLI::Option* add_to(CLI::App& app, const Flag& flag) {
  const std::string names = flag.names.substr(0, flag.names.find(' '));
  if (std::holds_alternative<bool*>(flag.target)) {
    return app.add_flag(names, flag.help);
  }
  CLI::Option* option = app.add_option(names, CLI::callback_t(), flag.help)
                            ->type_name(value_name(flag))
                            ->default_str(shown_default(flag))
                            ->required(flag.required);
  option->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
  if (std::holds_alternative<std::vector<std::string>*>(flag.target)) {
    // With allow_extra_args, CLI11 would split a prompt that is written in brackets.
    if (!names.starts_with('-')) {
      option->expected(1, CLI::detail::expected_max_vector_size);
    } else if (flag.names.ends_with("...")) {
      option->type_size(1, CLI::detail::expected_max_vector_size);
    }
  }
  return option;
}

}  // namespace

std::vector<std::string> split_arguments(std::string_view line) {
  std::vector<std::string> arguments;
  bool in_word = false;
  char quote = 0;
  while (!line.empty()) {
    const std::string_view character = line.substr(0, decode_utf8(line).bytes);
    line.remove_prefix(character.size());
    const char c = character.front();
    if (const std::string plain = plain_spaces(character); quote == 0 && trim(plain).empty()) {
      in_word = in_word && plain.empty();
      continue;
    }
    if (!std::exchange(in_word, true)) {
      if (c == '#') {
        break;
      }
      arguments.emplace_back();
    }
    if (quote == 0 ? c == '"' || c == '\'' : c == quote) {
      quote = quote == 0 ? c : '\0';
    } else {
      arguments.back() += character;
    }
  }
  if (quote != 0) {
    throw InputError("a quote is not closed");
  }
  return arguments;
}

std::string first_name(const Flag& flag) {
  return flag.names.substr(0, flag.names.find_first_of(", "));
}

std::string command_name(const std::vector<std::string>& arguments, const Usage& usage) {
  const std::string program =
      arguments.empty() ? "torchlap" : std::filesystem::path(arguments.front()).filename().string();
  return usage.subcommand.empty() ? program : program + " " + usage.subcommand;
}

std::optional<std::string> parse_flags(const std::vector<std::string>& arguments,
                                       const Usage& usage) {
  CLI::App app(usage.description, command_name(arguments, usage));
  std::vector<CLI::Option*> options;
  options.reserve(usage.flags.size());
  for (const Flag& flag : usage.flags) {
    options.push_back(add_to(app, flag));
  }

  const std::size_t skipped =
      std::min<std::size_t>(usage.subcommand.empty() ? 1 : 2, arguments.size());
  // CLI11 ends a list with an empty value of its own. The user's pass as a NUL, which no argument
  // has.
  const std::string given_empty(1, '\0');
  std::vector reversed(arguments.rbegin(), arguments.rend() - static_cast<std::ptrdiff_t>(skipped));
  std::ranges::replace(reversed, std::string(), given_empty);
  try {
    app.parse(std::move(reversed));
  } catch (const CLI::CallForHelp&) {
    return app.help() + (usage.example.empty() ? "" : "\nExample:\n  " + usage.example + "\n");
  } catch (const CLI::ParseError& error) {
    // Some of CLI11's messages open with the command's name, which the caller adds to all.
    const std::string_view message = error.what();
    const std::string name = app.get_name() + ": ";
    throw InputError(fmt::format("{} (see --help)",
                                 message.substr(message.starts_with(name) ? name.size() : 0)));
  }
  for (std::size_t i = 0; i < options.size(); ++i) {
    const Flag& flag = usage.flags[i];
    const auto* list = std::get_if<std::vector<std::string>*>(&flag.target);
    if (list != nullptr && options[i]->count() > 0) {
      (*list)->clear();
    }
    for (const std::string& text : options[i]->results()) {
      if (list == nullptr || !text.empty()) {
        std::visit(Assign(flag, text == given_empty ? std::string() : text), flag.target);
      }
    }
  }
  return std::nullopt;
}

}  // namespace torchlap::detail
