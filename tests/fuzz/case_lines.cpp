#include <cmath>

#include "fuzz/fuzz.hpp"
#include "pipelines/cases/case.hpp"

namespace torchlap::fuzz {

void case_lines(std::string_view bytes) {
  const std::vector<Workload> workloads = detail::parse_cases(bytes, "cases");
  expect(!workloads.empty() && workloads.size() <= detail::kMaxCases);

  const detail::Case first = detail::parse_case(workloads.front().name);
  if (const auto* attention = std::get_if<detail::CaseSpec>(&first)) {
    const std::string line = workload_name(*attention);
    expect(workload_name(std::get<detail::CaseSpec>(detail::parse_case(line))) == line);
    expect(attention->heads % attention->group == 0);
  } else {
    const auto& convolution = std::get<detail::ConvolutionCase>(first);
    expect(std::isfinite(convolution.flops()) && convolution.flops() > 0);
    for (const std::int64_t size : convolution.output()) {
      expect(size > 0);
    }
  }
}

}  // namespace torchlap::fuzz
