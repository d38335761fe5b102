#include "schedule/journal.hpp"

#include <fmt/format.h>

#include "core/files.hpp"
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
  JournalReporter(fs::path file, Params identity)
      : file_(std::move(file)), identity_(std::move(identity)) {}

  void begin(const Results& results) override {
    if (!results.load_s) {
      return;  // the load failed, so what an earlier run left still stands
    }
    const Params kept{{"run_id", results.environment.get("run_id", "")},
                      {"timestamp", results.environment.get<std::int64_t>("timestamp", 0)}};
    write_file(file_, dump_json({{"format", kJournalFormat},
                                 {"identity", to_json(identity_)},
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
  Params identity_;
  bool whole_ = false;
};

void require_same_identity(const fs::path& file, const Params& stored, const Params& identity) {
  for (const auto& [name, value] : Params(stored).update(identity).items()) {
    if (stored.get(name, "") != identity.get(name, "")) {
      throw InputError(
          fmt::format("cannot resume from {}: that run had {} '{}', and this one has '{}'",
                      file.string(), name, stored.get(name, ""), identity.get(name, "")));
    }
  }
}

}  // namespace

Journal read_journal(const fs::path& file, const Params& identity) {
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
        require_same_identity(file, params_from_json(line.at("identity")), identity);
        journal.environment = params_from_json(line.at("environment"));
        return;
      }
      for (const Json& cell : line.at("cells")) {
        journal.cells.push_back(cell_from_json(cell));
      }
    });
  }
  return journal;
}

std::shared_ptr<Reporter> journal_reporter(fs::path file, Params identity) {
  return std::make_shared<JournalReporter>(std::move(file), std::move(identity));
}

}  // namespace torchlap::detail
