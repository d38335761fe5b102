#pragma once

#include "attention/cases/case.hpp"
#include "torchlap/attention/conformance.hpp"

namespace torchlap::attention::detail {

// What every kernel is given. Anything beyond is a claim of its own.
inline constexpr std::int64_t kMinUsualHead = 32;
inline constexpr std::int64_t kMaxUsualLength = 2051;
/// Sequences times heads.
inline constexpr std::int64_t kMaxUsualBatch = 128;
inline constexpr double kMaxUsualMask = 1 << 24;

/// The names of the claims that a completed case needs.
std::vector<std::string> claims_of(const CaseSpec& spec);
/// The first thing that the case needs and the kernel does not claim.
std::optional<std::string> unclaimed_feature(const CaseSpec& spec, const Support& support);

}  // namespace torchlap::attention::detail
