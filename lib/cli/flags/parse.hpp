#pragma once

#include "torchlap/cli/command.hpp"

namespace torchlap::detail {

std::string first_name(const Flag& flag);

/// Sets the flags' variables. Returns the help text instead, if that was asked for. Throws
/// InputError.
std::optional<std::string> parse_flags(const std::vector<std::string>& arguments,
                                       const Usage& usage);

/// The executable's file name, with the subcommand.
std::string command_name(const std::vector<std::string>& arguments, const Usage& usage);

/// Splits at white space outside quotes, up to a word that begins with "#". Throws InputError.
std::vector<std::string> split_arguments(std::string_view line);

}  // namespace torchlap::detail
