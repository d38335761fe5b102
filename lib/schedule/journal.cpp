#include "schedule/journal.hpp"

#include <fmt/format.h>
#include <sys/stat.h>
#include <sys/utsname.h>

#include <set>

#include "core/digest.hpp"
#include "core/files.hpp"
#include "core/strings.hpp"
#include "results/results_json.hpp"
#include "results/secrets.hpp"

namespace torchlap::detail {
namespace {

constexpr int kJournalFormat = 1;

std::string journal_line(std::span<const CellResult> cells, const std::function<Json()>& new_code) {
  Json finished = Json::array();
  for (const CellResult& cell : cells) {
    if (cell.status != Status::pending) {
      finished.push_back(to_json(cell));
    }
  }
  if (finished.empty()) {
    return "";
  }
  Json line = {{"cells", std::move(finished)}};
  if (Json code = new_code(); !code.is_null()) {
    line["code"] = std::move(code);
  }
  return dump_json(line) + "\n";
}

/// Identifies the journal's folder. A copy of the folder, or another machine, gives another digest.
std::string place_of(const fs::path& file) {
  utsname system{};
  struct stat folder{};
  ::uname(&system);
  ::stat(fs::absolute(file).parent_path().c_str(), &folder);
  return text_digest(fmt::format("{} {} {}", system.nodename, folder.st_dev, folder.st_ino));
}

class JournalReporter : public Reporter {
 public:
  JournalReporter(fs::path file, Params settings, std::function<Json()> new_code)
      : file_(std::move(file)), settings_(std::move(settings)), new_code_(std::move(new_code)) {}

  void begin(const Results& results) override {
    if (!results.load_s) {
      return;  // the load failed, so what an earlier run left still stands
    }
    const Params kept{{"run_id", results.environment.get("run_id", "")},
                      {"timestamp", results.environment.get<std::int64_t>("timestamp", 0)},
                      {"program", results.environment.get("program", "")}};
    write_file(file_, dump_json({{"format", kJournalFormat},
                                 {"identity", to_json(settings_)},
                                 {"study_identity", to_json(results.identity)},
                                 {"environment", to_json(kept)},
                                 {"place", place_of(file_)}}) +
                          "\n" + journal_line(results.cells, new_code_));
    whole_ = true;
  }

  void progress(const Progress& progress) override {
    // After a failed write the last line may be torn, and nothing may follow it.
    if (progress.phase == Phase::finished && std::exchange(whole_, false)) {
      append_file(file_, journal_line(progress.finished, new_code_));
      whole_ = true;
    }
  }

  void end(const Results& /*results*/) override {}

 private:
  fs::path file_;
  Params settings_;
  std::function<Json()> new_code_;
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

Journal read_journal(const fs::path& file) {
  if (!fs::exists(file)) {
    return {};
  }
  std::vector<std::string> lines = split(read_bytes(file), '\n');
  lines.pop_back();
  Journal journal;
  Results stored;
  for (std::size_t i = 0; i < lines.size(); ++i) {
    const Json line = parse_json(lines[i], file.string(), i + 1);
    reading_json(fmt::format("{}:{}", file.string(), i + 1), [&] {
      if (i == 0) {
        require_format(line, kJournalFormat, file.string(), "journal");
        journal.settings = params_from_json(line.at("identity"));
        journal.environment = params_from_json(line.at("environment"));
        journal.is_in_place = line.value("place", "") == place_of(file);
        stored.identity = params_from_json(line.value("study_identity", Json::object()));
        return;
      }
      journal.code.add_stored(line.value("code", Json::object()));
      for (const Json& cell : line.at("cells")) {
        stored.cells.push_back(cell_from_json(cell));
      }
    });
  }
  Secrets secrets;  // earlier releases stored them
  secrets.add_settings(journal.settings.get("backends", ""), "+,");
  journal.settings = secrets.hide(journal.settings);
  hide_secrets(stored, secrets);
  journal.identity = std::move(stored.identity);
  journal.cells = std::move(stored.cells);
  journal.forget_workloads(&CellResult::killed);  // such a cell is not known to be at fault
  return journal;
}

Journal read_journal(const fs::path& file, const Params& settings) {
  Journal journal = read_journal(file);
  if (!journal.settings.empty()) {
    require_same_settings(file, journal.settings, settings);
  }
  return journal;
}

std::shared_ptr<Reporter> journal_reporter(fs::path file, Params settings,
                                           std::function<Json()> new_code) {
  return std::make_shared<JournalReporter>(std::move(file), std::move(settings),
                                           std::move(new_code));
}

}  // namespace torchlap::detail
