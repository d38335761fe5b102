#pragma once

#include <map>
#include <string>

#include "core/json.hpp"
#include "torchlap/results/results.hpp"

// Stores and compares the fingerprints that run/fingerprints.hpp makes.
namespace torchlap::detail {

using Fingerprints = std::map<std::string, OutputFingerprint>;

Json to_json(const Fingerprints& fingerprints);
/// Call it inside reading_json.
Fingerprints fingerprints_from_json(const Json& object);

/// What decides how a run rounds: its device and its libtorch.
std::string rounding_machine(const Results& results);

/// Whether rounding on another machine could change these outputs at will. In half precision one
/// near tie picks another token, and all that follows it differs, in length too.
bool rest_on_near_ties(const Fingerprints& fingerprints);
/// Whether that could be all that sets these apart: they have the same names and dtypes.
bool may_differ_by_near_tie(const Fingerprints& earlier, const Fingerprints& later);

/// How the later outputs differ from the earlier ones by more than rounding explains, or nothing.
std::optional<std::string> output_change(const Fingerprints& earlier, const Fingerprints& later);

}  // namespace torchlap::detail
