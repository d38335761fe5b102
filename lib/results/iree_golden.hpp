#pragma once

#include <string>

#include "core/json.hpp"
#include "torchlap/results/results.hpp"

// The benchmark files of IREE's test suites, which hold one module's goldens for each device.
namespace torchlap::detail {

bool is_iree_golden(const Json& document);

/// An entry of our own golden file with its limits, for the results' one cell. They are those under
/// `device_key`, or if that is empty under the key that names the results' device. Throws
/// InputError with `source` and the cause.
Json iree_golden_entry(const Json& document, const Results& results, const std::string& device_key,
                       const std::string& source);

}  // namespace torchlap::detail
