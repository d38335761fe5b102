#pragma once

#include "core/json.hpp"
#include "torchlap/results/results.hpp"

// The readers throw nlohmann's exceptions; call them inside reading_json.
namespace torchlap::detail {

inline constexpr int kResultsFormat = 1;

Json to_json(const std::map<std::string, Metric>& metrics);
Json to_json(const CellResult& cell);
Json to_json(const Results& results);

Pairing pairing_named(const std::string& name);
std::map<std::string, Metric> metrics_from_json(const Json& object);
CellResult cell_from_json(const Json& object);

/// While a file of this name lies beside results.json, a later run has claimed their folder and
/// written no results of its own.
inline constexpr const char* kStaleMark = "results.stale";
/// Keeps results that were read from a file with that mark beside it from passing any gate.
void add_error_if_stale(Results& results, const std::filesystem::path& file);

/// Throws InputError.
Results results_from_json(const Json& document, const std::string& source);

}  // namespace torchlap::detail
