#include <ATen/ATen.h>
#include <fmt/format.h>

#include <array>
#include <random>

#include "pipelines/cases/case.hpp"
#include "support/catch.hpp"
#include "torchlap/pipelines/kernels.hpp"

namespace torchlap {
namespace {

Results sweep(const std::string& lines, std::vector<std::string> backends,
              const std::vector<Backend>& defined = {}) {
  Study study = kernel_study(detail::parse_cases(lines, "cases"), std::move(backends),
                             {.threads = 1, .rounds = 1, .console = false});
  for (const Backend& backend : defined) {
    study.define(backend);
  }
  return study.run();
}

void require_all_ok(const Results& results) {
  REQUIRE_FALSE(results.cells.empty());
  for (const CellResult& cell : results.cells) {
    INFO(cell.workload << " on " << cell.backend << ": " << cell.reason);
    CHECK(cell.status == Status::ok);
  }
}

TEST_CASE("convolutions of every direction, rank and layout agree with the reference") {
  std::mt19937 random(0);
  std::string lines;
  for (const int dims : {1, 2, 3}) {
    for (const char* start : {"fwd 0 1 0", "fwd 0 3 0", "bwd_data 0 1", "bwd_data 0 3",
                              "bwd_weight 0 2", "bwd_weight 0 4"}) {
      lines += fmt::format("grouped_conv_{} 1 1 0 1 {} {} 2 3 4", start, dims, 1 + random() % 2);
      // The least filter, input, stride, dilation and paddings.
      for (const unsigned least : {1, 7, 1, 1, 0, 0}) {
        for (int d = 0; d < dims; ++d) {
          lines += fmt::format(" {}", least + random() % 3);
        }
      }
      lines += start[0] == 'f' ? "\n" : " 1\n";
    }
  }
  require_all_ok(sweep(lines, {"native"}));
  CHECK(at::globalContext().userEnabledMkldnn());
}

TEST_CASE("an attention case is the same problem in every layout") {
  // With parameters of their own, these backends' outputs are also held against each other's.
  std::vector<Backend> backends;
  std::vector<std::string> names;
  for (const auto layout : {attention::Layout::bhsd, attention::Layout::bshd,
                            attention::Layout::varlen, attention::Layout::paged}) {
    names.emplace_back(std::array{"bhsd", "bshd", "varlen", "paged"}.at(names.size()));
    const auto plan = [layout](const attention::Problem& problem) {
      CHECK(problem.layout == layout);
      return attention::plan(*attention::find_kernel("math"), problem);
    };
    backends.push_back(
        {.name = names.back(), .attention = attention::Kernel{names.back(), plan, {layout}}});
  }
  const Results results = sweep(
      "attention batch=3 heads=4 kv_heads=2 q=5 kv=9 dim=8 causal=bottom_right,top_left "
      "lengths=8:0:3 q_lengths=2:1:5 page=4\n"
      "attention batch=2 heads=1 q=6 kv=6 dim=4 causal=1 lengths=6:2",
      names, backends);
  require_all_ok(results);
  for (const CellResult& cell : results.cells) {
    CHECK(cell.notes.at("layout") == cell.backend);
  }
  // 21 and 3 pairs, and 8 tokens in each of four tensors.
  CHECK(results.cells.back().metric("flops") == 2 * 24 * (4 + 4));
  CHECK(results.cells.back().metric("bytes") == 4 * 8 * 4 * sizeof(float));
}

TEST_CASE("a sweep gives a feature only to a kernel that claims it") {
  const Results results =
      sweep("attention batch=1 heads=2 q=8 kv=8 dim=8 softcap=2 sinks=1", {"math", "flash"});
  CHECK(results.cells.at(0).status == Status::ok);
  CHECK(results.cells.at(1).status == Status::skipped);
  CHECK_THAT(results.cells.at(1).reason, ContainsSubstring("flash does not claim softcap"));
}

TEST_CASE("kernels may differ on a captured case's padding rows") {
  require_all_ok(
      sweep("attention batch=2 heads=2 q=8 kv=8 dim=8 causal=top_left mask_type=lowest "
            "mask_shape=b1qk padding=none:0-2 q_padding=4-5:none",
            {"math", "flash", "flash_varlen"}));
}

TEST_CASE("a case that cannot fit is skipped before anything is allocated") {
  const Results results = sweep(
      "attention batch=65536 heads=1000000 q=1000000 kv=1000000 dim=1000000\n"
      "grouped_conv_fwd 0 1 0 1 1 0 1 1 1000000 1000000 1000000 1000000 1 9 1 1 0 0",
      {"native"});
  REQUIRE(results.cells.size() == 2);
  for (const CellResult& cell : results.cells) {
    CHECK(cell.status == Status::skipped);
    CHECK_THAT(cell.reason, ContainsSubstring("GB free"));
  }
}

}  // namespace
}  // namespace torchlap
