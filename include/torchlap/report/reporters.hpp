#pragma once

#include <filesystem>
#include <iosfwd>
#include <memory>
#include <vector>

#include "torchlap/report/reporter.hpp"

#include "torchlap/export.hpp"

namespace torchlap {

/// They are called in this order.
using Reporters = std::vector<std::shared_ptr<Reporter>>;

/// Tables and then the answer on standard output, and progress on standard error: one updating line
/// on a terminal, plain lines in a log.
TORCHLAP_API std::shared_ptr<Reporter> console_reporter();
/// The same on streams that outlive the reporter. `terminal` is about `progress`.
TORCHLAP_API std::shared_ptr<Reporter> console_reporter(std::ostream& tables,
                                                        std::ostream& progress, bool terminal);

/// results.json. It is whole at every moment, and is brought up to date as cells finish.
TORCHLAP_API std::shared_ptr<Reporter> json_reporter(std::filesystem::path file);
/// One row a cell.
TORCHLAP_API std::shared_ptr<Reporter> csv_reporter(std::filesystem::path file);
/// GitHub Markdown.
TORCHLAP_API std::shared_ptr<Reporter> markdown_reporter(std::filesystem::path file);
/// One self-contained page: the answer, verdicts, charts, samples and the environment.
TORCHLAP_API std::shared_ptr<Reporter> html_reporter(std::filesystem::path file);
/// The charts `speedups`, `times` and `stages`, or for a sweep `times` and `ratios`, as SVG and, in
/// a build with Cairo, as PNG. With a lossy backend there is also `errors`, with compared layers
/// `layers`, and with axes `scaling`. It first removes an earlier study's charts from the folder.
TORCHLAP_API std::shared_ptr<Reporter> chart_reporter(std::filesystem::path folder);

/// Every report that the command writes into `--out`, results.json first. Throws InputError if one
/// would replace a file that torchlap did not write.
TORCHLAP_API Reporters folder_reporters(const std::filesystem::path& folder);
/// Makes the folder, and locks it while the reporter lives. List it before the folder's other
/// reporters: once it is given results, it removes what an earlier run left there, or moves that
/// into a subfolder if the run was stopped. Until then the earlier results are marked as stale.
/// Throws InputError if the folder cannot be made, another run has locked it, or a report would
/// replace one of `inputs` or a file that torchlap did not write.
TORCHLAP_API std::shared_ptr<Reporter> claim_folder(
    const std::filesystem::path& folder, const std::vector<std::filesystem::path>& inputs = {});

/// Gives finished results to each reporter. If any throws, the rest still run, and then the first
/// exception is thrown again.
TORCHLAP_API void report_results(const Results& results, const Reporters& reporters);

}  // namespace torchlap
