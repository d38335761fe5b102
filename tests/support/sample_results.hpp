#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "torchlap/results/results.hpp"

namespace torchlap::testing {

/// Twenty samples within 0.1% of `seconds`, which is their median.
inline CellResult timed_cell(const std::string& workload, const std::string& backend,
                             double seconds) {
  CellResult cell{.workload = workload, .backend = backend, .status = Status::ok};
  for (std::int64_t round = 0; round < 20; ++round) {
    cell.samples_s.push_back(seconds * (round % 4 == 0 ? 0.999 : round % 4 == 1 ? 1.001 : 1));
    cell.rounds.push_back(round);
  }
  return cell;
}

/// On "single", native takes 100 ms and flash 80 ms; cudnn is skipped, and sloppy is wrong.
inline Results sample_study() {
  Results results{.study = "llm",
                  .complete = true,
                  .environment = {{"model", "tiny"},
                                  {"dtype", "float32"},
                                  {"device", "cpu"},
                                  {"device_name", "Test CPU"},
                                  {"timestamp", std::int64_t{1700000000}},
                                  {"run_id", "first"}},
                  .load_s = 1.5};
  for (const auto& [backend, seconds] : {std::pair("native", 0.1), std::pair("flash", 0.08)}) {
    CellResult& cell = results.cells.emplace_back(timed_cell("single", backend, seconds));
    cell.metrics = {{"tokens", {20}},
                    {"prompt_tokens", {5}},
                    {"tokens_per_second", {20 / seconds, "1/s", Better::higher}},
                    {"cold_time", {0.5, "s"}},
                    {"dispatch_count", {300}},
                    {"weight_bytes", {3 << 20, "bytes"}},
                    {"peak_memory_bytes", {1 << 20, "bytes"}}};
    cell.stages = {
        {"prefill", 0.02}, {"decode", seconds - 0.02}, {"decode/step", seconds - 0.02, 20}};
    cell.notes = {{"dispatch", "operator calls"}, {"optimized", seconds < 0.1 ? "true" : "false"}};
  }
  results.cells.push_back({.workload = "single",
                           .backend = "cudnn",
                           .status = Status::skipped,
                           .reason = "needs CUDA"});
  results.cells.push_back({.workload = "single",
                           .backend = "sloppy",
                           .status = Status::wrong,
                           .reason = "it drops the mask"});
  analyse(results);
  return results;
}

/// In turn, b is twice as fast as a, half as fast, and the same.
inline Results sample_sweep(int cases) {
  Results results{.study = "kernels",
                  .complete = true,
                  .columns = {{"tflops_per_second", "TFLOP/s"}},
                  .sweep = true};
  for (int i = 0; i < cases; ++i) {
    const std::string name = "case " + std::to_string(i);
    results.cells.push_back(timed_cell(name, "a", 0.002));
    CellResult& b = results.cells.emplace_back(timed_cell(name, "b",
                                                          i % 3 == 0   ? 0.001
                                                          : i % 3 == 1 ? 0.004
                                                                       : 0.002));
    b.metrics["tflops_per_second"] = {1.5, "TFLOP/s", Better::higher};
    b.notes["configuration"] = "tile=64";
    b.warnings = {Warning("noisy: by " + std::to_string(i), "noisy")};
  }
  analyse(results);
  return results;
}

/// On "single" and "batch", flash is native's own kernel and math is slower, though its three whole
/// runs happen to be the quickest. flash_varlen is slower on "single" and faster on "batch".
inline Results sample_paired_calls() {
  Results results{.study = "llm", .complete = true, .environment = {{"model", "gpt2"}}};
  const auto add = [&](const std::string& workload, const std::string& backend, double seconds,
                       double speedup, Verdict verdict) {
    CellResult cell{
        .workload = workload,
        .backend = backend,
        .status = Status::ok,
        .samples_s = {0.9 * seconds, seconds, 1.2 * seconds},
        .rounds = {0, 1, 2},
        .metrics = {{"median_time", {seconds, "s"}}, {"tokens_per_second", {50 / seconds, "1/s"}}},
        .stages = {{"prefill", 0.1 * seconds}, {"decode", 0.9 * seconds}},
        .kernel = backend == "native" ? "flash" : backend,
        .kernel_alone = true};
    if (backend == "native") {
      cell.metrics["attention_share"] = {workload == "single" ? 5.0 : 12.0, "%"};
    } else {
      const double extra = 1 / speedup - 1;
      results.comparisons.push_back(
          {.workload = workload,
           .baseline = "native",
           .backend = backend,
           .speedup = speedup,
           .interval = {speedup - 0.01, speedup + 0.01},
           .verdict = verdict,
           .pairing = Pairing::calls,
           .parts = {{"prefill", -0.002, {-0.003, -0.001}},
                     {"decode", extra + 0.002, {extra - 0.001, extra + 0.005}}}});
    }
    results.cells.push_back(std::move(cell));
  };
  for (const std::string workload : {"single", "batch"}) {
    const bool batch = workload == "batch";
    add(workload, "native", 1.5, 1, Verdict::same);
    add(workload, "math", 1.4, 0.96, Verdict::slower);
    add(workload, "flash", 1.6, 1, Verdict::same);
    add(workload, "flash_varlen", 1.55, batch ? 1.08 : 0.97,
        batch ? Verdict::faster : Verdict::slower);
  }
  return results;
}

inline int occurrences(std::string_view text, std::string_view part) {
  int count = 0;
  for (auto at = text.find(part); at != std::string_view::npos; at = text.find(part, at + 1)) {
    ++count;
  }
  return count;
}

}  // namespace torchlap::testing
