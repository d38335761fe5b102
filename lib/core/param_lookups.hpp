#pragma once

#include <functional>
#include <set>
#include <string>

namespace torchlap::detail {

/// Runs `work`, and returns the names that it looked up in any Params on this thread, found or not.
std::set<std::string> names_looked_up(const std::function<void()>& work);

}  // namespace torchlap::detail
