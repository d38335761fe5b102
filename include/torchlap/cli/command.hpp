#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "torchlap/export.hpp"

namespace torchlap {

/// One flag of a command, and the variable that receives it.
struct Flag {
  /// "--out,--folder DIR": aliases after commas, and then what help calls the value, if it matters.
  /// A name with no dashes is a positional argument.
  std::string names{};
  /// A bool is a switch. A vector's flag can be repeated, and takes several values at once if their
  /// name ends in "...". The value that the variable holds is the default.
  std::variant<bool*, std::int64_t*, double*, std::string*, std::vector<std::string>*,
               std::optional<std::int64_t>*, std::optional<double>*, std::optional<std::string>*>
      target{};
  /// What `--help` says of the flag.
  std::string help{};
  /// The least that a number may be, itself included.
  std::optional<double> min{};
  /// The most that a number may be, itself included.
  std::optional<double> max{};
  /// A command line without this flag is refused.
  bool required = false;
  /// The only values that text may take.
  std::vector<std::string> choices{};
  /// Whether "a,b" gives a vector two values.
  bool comma_separated = false;
};

/// What a command line looks like.
struct Usage {
  /// The first argument, for one of an executable's several commands.
  std::string subcommand{};
  /// What `--help` says the command does.
  std::string description{};
  /// A whole command line, shown by `--help`.
  std::string example{};
  /// Their variables must outlive the parsing.
  std::vector<Flag> flags{};
};

/// Parses the arguments (the executable first), runs `body` and returns its exit status. Prints
/// help, and turns an exception into one message: status 2 for InputError, the shell's for a run
/// that a signal stopped, and 1 for the rest. A closed pipe does not stop `body`, but output that
/// was lost makes the status 1.
TORCHLAP_API int run_command(const std::vector<std::string>& arguments, const Usage& usage,
                             const std::function<int()>& body);

}  // namespace torchlap
