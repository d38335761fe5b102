#include <ATen/ATen.h>
#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "attention/cases/capture.hpp"
#include "calls/observer.hpp"
#include "core/files.hpp"
#include "run/escaped_attention.hpp"
#include "run/probes.hpp"

namespace torchlap::detail {
namespace {

/// Runs the cell once with `observe` on each attention call, one call at a time. The calls of the
/// trial's reset are not timed, and so not observed.
void observe_run(BoundCell& cell,
                 const std::function<at::Tensor(const attention::detail::Call&)>& observe,
                 const Around& around = {}) {
  const attention::Selection selection =
      cell.selection() ? cell.selection() : attention::detail::choose(cell.kernel());
  const attention::Scope scope(selection);
  std::mutex turn;
  cell.run_untimed([&](const std::function<void()>& run) {
    const ObservedSwap observed(*selection, [&](const Call& call) {
      const std::scoped_lock lock(turn);
      return observe(attention::detail::Call::from(call));
    });
    if (around) {
      around(run);
    } else {
      run();
    }
  });
}

void capture_cases(BoundCell& cell, const fs::path& file, CellResult& result) {
  std::set<std::string> seen;
  if (fs::exists(file)) {
    for (Line& line : nonblank_lines(read_text(file))) {
      seen.insert(std::move(line.text));
    }
  }
  std::string added;
  std::set<std::string> losses;
  bool called = false;
  observe_run(cell, [&](const attention::detail::Call& call) {
    called = true;
    const attention::detail::Capture captured = attention::detail::capture(call.problem);
    if (const auto [line, is_new] = seen.insert(captured.line()); is_new) {
      added += *line + "\n";
      if (!captured.lost.empty()) {
        losses.insert(captured.lost);
      }
    }
    return call.run();
  });
  append_file(file, added);
  for (const std::string& lost : losses) {
    result.warnings.emplace_back("a captured case is not quite its call. Lost: " + lost,
                                 "lossy_capture");
  }
  if (!called) {
    result.warnings.emplace_back("there was no attention call to capture");
  }
}

constexpr double kProbeSeconds = 0.3;
constexpr double kMaxProbeRuns = 7;

/// Seconds of one run, and of its attention calls.
struct AttentionTime {
  double run = 0;
  double inside = 0;
};

AttentionTime time_attention(BoundCell& cell) {
  LapLog log(cell.timing().stream, 0);
  Lap lap(log);
  log.begin_run();
  observe_run(
      cell,
      [&](const attention::detail::Call& call) {
        const Lap::Stage stage = lap.stage("attention");
        return call.run();
      },
      [&](const auto& run) {
        const Lap::Stage stage = lap.stage("run");
        run();
      });
  Sample times;
  log.fill(times);
  const auto seconds = [&](const char* name) {
    const auto stage = std::ranges::find(times.stages, name, &StageTime::name);
    return stage == times.stages.end() ? 0 : stage->seconds;
  };
  return {seconds("run"), seconds("run/attention")};
}

}  // namespace

void save_attention_call(BoundCell& cell, std::int64_t number, const std::filesystem::path& folder,
                         CellResult& result) {
  const fs::path file =
      folder / fmt::format("{}.{}.safetensors", file_name_for(result.workload), number);
  std::int64_t calls = 0;
  observe_run(cell, [&](const attention::detail::Call& call) {
    if (++calls == number) {
      call.save(file);
      result.notes["saved_call"] = file.string();
    }
    return call.run();
  });
  if (calls < number) {
    result.warnings.emplace_back(
        fmt::format("attention call {} was not saved: a run makes {}", number, calls),
        "unsaved_call");
  }
}

void require_only_cases_in(const fs::path& file) {
  if (std::error_code absent; !fs::is_regular_file(file, absent)) {
    return;
  }
  constexpr std::size_t kEnoughBytes = 1 << 16;
  std::vector<Line> lines = nonblank_lines(first_bytes(file, kEnoughBytes));
  lines.resize(lines.size() - (lines.size() > 1 && fs::file_size(file) > kEnoughBytes ? 1 : 0));
  for (const Line& line : lines) {
    if (!line.text.starts_with("attention ")) {
      throw InputError(
          fmt::format("capturing cases would replace {}, whose line {} is not one: "
                      "name another file",
                      file.string(), line.number));
    }
  }
}

void probe_attention(BoundCell& cell, const std::filesystem::path& case_file, CellResult& result) {
  if (!case_file.empty()) {
    capture_cases(cell, case_file, result);
  }
  // Timed calls also give a share to a baseline that has no kernel, and so no Scope of its own.
  if (!cell.selection() && result.metrics.contains("attention_share")) {
    observe_run(
        cell, [](const attention::detail::Call& call) { return call.run(); },
        [&](const auto& run) {
          report_escaped_attention(cell, find_escaped_attention(cell, run), result);
        });
  }
  // A kernel case is all attention. Timed calls may have shown the share.
  if (!cell.selection() || cell.selection()->calls == 0 || cell.is_one_call() ||
      result.metrics.contains("attention_share")) {
    return;
  }
  // The count follows from the result alone, so that all ranks make the same runs.
  const double usual = result.metric("median_time").value_or(kProbeSeconds);
  const auto runs = static_cast<int>(std::clamp(kProbeSeconds / usual, 1.0, kMaxProbeRuns));
  AttentionTime fastest = time_attention(cell);
  for (int i = 1; i < runs; ++i) {
    fastest = std::ranges::min(fastest, time_attention(cell), {}, &AttentionTime::run);
  }
  // A disturbance outside the calls would give too low a ceiling.
  const bool disturbed = fastest.run > 1.1 * usual + 1e-3;
  if (fastest.inside > 0 && fastest.run > 0 && !disturbed) {
    result.metrics["attention_share"] = {100 * fastest.inside / fastest.run, "%"};
  }
}

}  // namespace torchlap::detail
