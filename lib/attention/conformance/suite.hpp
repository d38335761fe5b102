#pragma once

#include "attention/cases/case.hpp"
#include "attention/conformance/cover.hpp"

namespace torchlap::attention::detail {

/// All that a case of usual size can differ in, for a kernel with these claims and features.
Table usual_factors(Layout layout, const ConformanceOptions& options, const Features& features);
/// Counts past a launch grid or a narrow integer, with few levels of a few other factors.
Table long_factors(Layout layout, const Support& support, const Features& features);

/// Nothing for a row that the layout cannot hold.
std::optional<CaseSpec> case_of(const Table& table, const Row& row, Layout layout, Random& random);
/// The same for a line with no layout or seed.
std::optional<CaseSpec> case_of(const std::string& line, Layout layout, Random& random);

/// The prefill and decode calls of published models, with no dtype.
std::vector<CaseSpec> model_calls(Layout layout, Random& random);

struct SuiteCase {
  CaseSpec spec;
  /// Of `usual_factors`. Empty for a long case or a model's call.
  Row row{};
};

/// The seeded suite for a kernel with these features. The quick and plain cases come first.
std::vector<SuiteCase> suite_of(Layout layout, const ConformanceOptions& options,
                                const Features& features);

}  // namespace torchlap::attention::detail
