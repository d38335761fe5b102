#include "attention/conformance/suite.hpp"

#include <algorithm>

namespace torchlap::attention::detail {

std::vector<SuiteCase> suite_of(Layout layout, const ConformanceOptions& options,
                                const Features& features) {
  const Support& support = options.support;
  Random random{std::mt19937_64(options.seed * 4 + static_cast<std::uint64_t>(layout))};
  std::vector<SuiteCase> cases;
  const auto add = [&](std::optional<CaseSpec> spec, const Row& row = {}) {
    if (spec) {
      spec->freed_pages = layout == Layout::paged && spec->window > 0 && support.freed_pages;
      cases.push_back({std::move(*spec), row});
    }
  };
  // Each level alone comes first. Those cases differ in one thing, which also shows a kernel that
  // keeps a plan for each shape.
  const Table table = usual_factors(layout, options, features);
  Meetings meetings(table);
  for (std::size_t f = 0; f < table.size(); ++f) {
    for (int level = f == 0 ? 0 : 1; level < std::ssize(table[f].levels); ++level) {
      const Row row = meetings.row_with(f, level);
      meetings.add(row);
      add(case_of(table, row, layout, random), row);
    }
  }
  for (const at::ScalarType dtype : support.dtypes) {
    for (CaseSpec& spec : model_calls(layout, random)) {
      spec.dtype = dtype;
      add(spec);
    }
  }
  for (const Row& row : meetings.complete(random)) {
    add(case_of(table, row, layout, random), row);
  }
  const Table counts = long_factors(layout, support, features);
  for (const Row& row : Meetings(counts).complete(random)) {
    add(case_of(counts, row, layout, random));
  }
  // These take seconds, and an index does not depend on the dtype, so they run in one. The masks'
  // last rows lie past 2^24 and 2^31 elements, at odd offsets which a float cannot hold. The far
  // offset is a token's in one case, and a sequence's or a block's in the other.
  constexpr std::array kLargest{
      "q=4141 kv=4141 mask=random mask_shape=11qk", "heads=2 q=300 kv=300 view=far",
      "batch=16 heads=2 q=20 kv=20 view=far", "q=46601 kv=46601 mask=random mask_shape=11qk"};
  for (const char* line : std::span(kLargest).first(options.large ? kLargest.size() : 1)) {
    if (auto spec = case_of("dim=" + counts[0].levels[0].text + " " + line, layout, random)) {
      spec->dtype = std::ranges::min(support.dtypes, {}, c10::elementSize);
      add(spec);
    }
  }
  return cases;
}

}  // namespace torchlap::attention::detail
