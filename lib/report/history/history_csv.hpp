#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "core/json.hpp"

namespace torchlap::detail {

/// The history's CSV, with a row for each of `runs`. If `existing` is empty there is a column for
/// each key. If it is an export of the first runs, the result is that with more rows. Anything else
/// was edited or is not ours, and gives nothing. Throws InputError for more than 1,000 keys.
std::optional<std::string> export_history_csv(const Json& runs, std::string_view existing);

}  // namespace torchlap::detail
