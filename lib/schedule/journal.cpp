#include "schedule/journal.hpp"

#include <fmt/format.h>

#include <set>

#include "core/files.hpp"
#include "core/process.hpp"
#include "core/strings.hpp"
#include "results/results_json.hpp"

namespace torchlap::detail {
namespace {

constexpr int kJournalFormat = 1;

std::string journal_line(std::span<const CellResult> cells) {
  Json finished = Json::array();
  for (const CellResult& cell : cells) {
    if (cell.status != Status::pending) {
      finished.push_back(to_json(cell));
    }
  }
  return finished.empty() ? "" : dump_json({{"cells", std::move(finished)}}) + "\n";
}

class JournalReporter : public Reporter {
 public:
  JournalReporter(fs::path file, Params settings)
      : file_(std::move(file)), settings_(std::move(settings)) {}

  void begin(const Results& results) override {
    if (!results.load_s) {
      return;  // the load failed, so what an earlier run left still stands
    }
    const Params kept{{"run_id", results.environment.get("run_id", "")},
                      {"timestamp", results.environment.get<std::int64_t>("timestamp", 0)}};
    write_file(file_, dump_json({{"format", kJournalFormat},
                                 {"identity", to_json(settings_)},
                                 {"study_identity", to_json(results.identity)},
                                 {"environment", to_json(kept)}}) +
                          "\n" + journal_line(results.cells));
    whole_ = true;
  }

  void progress(const Progress& progress) override {
    // After a failed write the last line may be torn, and nothing may follow it.
    if (progress.phase == Phase::finished && std::exchange(whole_, false)) {
      append_file(file_, journal_line(progress.finished));
      whole_ = true;
    }
  }

  void end(const Results& /*results*/) override {}

 private:
  fs::path file_;
  Params settings_;
  bool whole_ = false;
};

void require_same_settings(const fs::path& file, const Params& stored, const Params& settings) {
  for (const auto& [name, value] : Params(stored).update(settings).items()) {
    if (stored.get(name, "") != settings.get(name, "")) {
      throw InputError(
          fmt::format("cannot resume from {}: that run had {} '{}', and this one has '{}'",
                      file.string(), name, stored.get(name, ""), settings.get(name, "")));
    }
  }
}

/// By a user, a job scheduler or the kernel, so the cell is not known to be at fault. What follows
/// a semicolon in the reason is the worker's own output.
bool was_killed_from_outside(const CellResult& cell) {
  return cell.status == Status::crashed &&
         describes_outside_kill(cell.reason.substr(0, cell.reason.find(';')));
}

}  // namespace

void Journal::forget_workloads(const std::function<bool(const CellResult&)>& is_stale) {
  std::set<std::string> stale;
  for (const CellResult& cell : cells) {
    if (is_stale(cell)) {
      stale.insert(cell.workload);
    }
  }
  std::erase_if(cells, [&](const CellResult& cell) { return stale.contains(cell.workload); });
}

Journal read_journal(const fs::path& file, const Params& settings) {
  if (!fs::exists(file)) {
    return {};
  }
  std::vector<std::string> lines = split(read_bytes(file), '\n');
  lines.pop_back();
  Journal journal;
  for (std::size_t i = 0; i < lines.size(); ++i) {
    const Json line = parse_json(lines[i], file.string(), i + 1);
    reading_json(fmt::format("{}:{}", file.string(), i + 1), [&] {
      if (i == 0) {
        require_format(line, kJournalFormat, file.string(), "journal");
        require_same_settings(file, params_from_json(line.at("identity")), settings);
        journal.environment = params_from_json(line.at("environment"));
        journal.identity = params_from_json(line.value("study_identity", Json::object()));
        return;
      }
      for (const Json& cell : line.at("cells")) {
        journal.cells.push_back(cell_from_json(cell));
      }
    });
  }
  journal.forget_workloads(was_killed_from_outside);
  return journal;
}

std::shared_ptr<Reporter> journal_reporter(fs::path file, Params settings) {
  return std::make_shared<JournalReporter>(std::move(file), std::move(settings));
}

}  // namespace torchlap::detail
