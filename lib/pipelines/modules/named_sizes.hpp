#pragma once

#include <set>
#include <span>
#include <string>

#include "pipelines/modules/suite.hpp"
#include "torchlap/core/workload.hpp"

// Sizes in input specs that a parameter sets, as in "{batch}x128xi64".
namespace torchlap::detail {

/// A file's name has none, whatever it holds.
std::set<std::string> size_names(const std::vector<std::string>& specs);
/// Of its inputs and expected outputs.
std::set<std::string> size_names(const Chain& chain);

/// Throws InputError unless every workload has each of them, as a whole number.
void require_sizes(const std::set<std::string>& names, std::span<const Workload> workloads);

/// The spec with 1 for each name, so that its form can be checked before the sizes are known.
std::string with_sizes_of_one(const std::string& spec);

/// The chain with each name replaced by that parameter, which is read. Throws InputError.
Chain with_sizes(Chain chain, const Params& sizes);

}  // namespace torchlap::detail
