#pragma once

#include <string>
#include <string_view>

#include "core/json.hpp"

namespace torchlap::detail {

/// The bytes of the history's CSV with the `runs` that it lacks, which are all of them if the bytes
/// `existing` are blank. It keeps its title, rows, columns, separator, decimal sign, line ends and
/// encoding, and gains a column for each key that is new. Throws InputError if `existing` is not
/// such a file.
std::string extend_history_csv(std::string_view existing, const std::string& source,
                               const Json& runs);

}  // namespace torchlap::detail
