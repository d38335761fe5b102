#include "results/iree_golden.hpp"

#include "fuzz/fuzz.hpp"

namespace torchlap::fuzz {

void iree_golden(std::string_view bytes) {
  const detail::Json document = detail::parse_json(bytes, "golden");
  if (!detail::is_iree_golden(document)) {
    return;
  }
  Results results{.environment = {{"device", "cpu"}, {"device_name", "Test CPU"}}};
  results.cells.push_back({.workload = "w", .backend = "b", .status = Status::ok});
  const detail::Json entry = detail::iree_golden_entry(document, results, "", "golden");
  for (const char* limit : {"time_ms", "dispatch_count", "code_bytes"}) {
    expect(entry.value(limit, 0.0) >= 0);
  }
  expect(entry.value("time_tolerance", 1.0) >= 1);
}

}  // namespace torchlap::fuzz
