#include "torchlap/report/reporters.hpp"

#include <sstream>

#include "core/files.hpp"
#include "core/quantities.hpp"
#include "core/strings.hpp"
#include "report/compose.hpp"
#include "report/csv.hpp"
#include "report/html.hpp"
#include "results/results_json.hpp"
#include "support/catch.hpp"
#include "support/sample_results.hpp"
#include "torchlap/core/error.hpp"
#include "torchlap/report/markdown.hpp"

using namespace torchlap;
using namespace torchlap::detail;
using namespace torchlap::testing;

namespace {

std::string console_text(const Results& results) {
  std::ostringstream out;
  console_reporter(out, out, false)->end(results);
  return out.str();
}

/// With every run of white space as one space.
std::string console_words(const Results& results) {
  return join(words(console_text(results)), " ");
}

/// Tells the reporter of each workload of a sweep in turn.
template <class After>
void replay_sweep(const Results& results, Reporter& reporter, const After& after_each) {
  const std::int64_t workloads = std::ssize(results.cells) / 2;
  for (std::int64_t i = 0; i < workloads; ++i) {
    reporter.progress({.results = results,
                       .phase = Phase::finished,
                       .workloads_done = i + 1,
                       .workloads = workloads,
                       .notice = "this will take a while",
                       .finished = std::span(results.cells).subspan(2 * i, 2)});
    after_each();
  }
}

}  // namespace

TEST_CASE("quantities keep four digits across a change of unit") {
  CHECK(format_seconds(0.00123456) == "1.235 ms");
  CHECK(format_seconds(0.99999) == "1.000 s");
  CHECK(format_seconds(7200) == "7200 s");
  CHECK(format_number(9.99996) == "10.00");
  CHECK(format_number(2.5e9) == "2.500G");
  CHECK(format_bytes(1536) == "1.500 KiB");
  CHECK(format_quantity(1234567, "") == "1234567");
  CHECK(format_quantity(3e10, "bytes/s") == "30.00 GB/s");
  CHECK(format_quantity(0.5, "J") == "0.5000 J");
}

TEST_CASE("the console shows verdicts, details, reasons and what holds for the run") {
  Results results = sample_study();
  results.cells[0].metrics["attention_share"] = {20, "%"};
  results.cells[0].metrics["mad_time"] = {0.0025, "s"};
  results.cells[0].notes["kernel"] = "flash";
  results.cells[1].warnings = {"warm-up hit its cap"};
  results.errors = {"disk full"};
  results.paired = results.complete = false;
  const std::string text = console_words(results);
  for (const char* part :
       {"llm: tiny, float32, Test CPU, loaded in 1.500 s", "native ok 100.0 ms 2.5% 200.0 baseline",
        "250.0 1.250x 1.250 to 1.250 faster",
        "cold peak memory operator calls prefill decode decode/step",
        "flash 500.0 ms 1.000 MiB 300 20.00 ms 60.00 ms 20 x 3.000 ms",
        "cudnn: skipped: needs CUDA", "sloppy: wrong: it drops the mask", "native: kernel: flash",
        "no kernel can give more than 1.25x", "warning: flash: warm-up hit its cap", "unpaired",
        "not complete", "error: disk full"}) {
    CHECK_THAT(text, ContainsSubstring(part));
  }
}

TEST_CASE("a dispatch count says what it counts") {
  Results results = sample_study();
  results.columns = {{"dispatch_count", "Dispatches"}};
  CHECK_THAT(console_words(results), ContainsSubstring("spread operator calls speedup"));
  results.cells[1].notes["dispatch"] = "kernel calls";
  CHECK_THAT(console_words(results), ContainsSubstring("flash: dispatch: kernel calls"));
}

TEST_CASE("a wrong cell shows no time, though it has samples") {
  Results results = sample_study();
  results.cells[1].status = Status::wrong;
  analyse(results);
  CHECK_THAT(console_words(results), ContainsSubstring("flash wrong cudnn"));
}

TEST_CASE("a sweep has a row a case, and a summary") {
  Results results = sample_sweep(4);
  results.cells[7].status = Status::crashed;
  results.cells[7].reason = "SIGSEGV";
  analyse(results);
  const std::string text = console_words(results);
  for (const char* part :
       {"case 0 faster 200.0% 200.0 to 200.0% 2.000 ms 1.000 ms 1.500 tile=64",
        "case 1 slower 50.0%", "case 3 2.000 ms crashed", "b on case 3: crashed: SIGSEGV",
        "noisy: by 0 (on case 0, and 3 more)", "b 3 1 1.500 1.000x 1.000 to 1.000",
        "b 1 1 1 0 1.167x 1.000x 1.000x 2.000x 0.500x", "b gains most on case 0",
        "b loses most on case 1"}) {
    CHECK_THAT(text, ContainsSubstring(part));
  }
}

TEST_CASE("a sweep names no case as a gain or a loss without that verdict") {
  Results results = sample_sweep(12);
  for (Comparison& comparison : results.comparisons) {
    comparison.verdict = Verdict::unresolved;
    comparison.interval = {0.4, 2.5};
  }
  const std::string text = console_words(results);
  CHECK_THAT(text, ContainsSubstring("b is unresolved on 12 of 12 workloads"));
  for (const char* claim : {"best", "worst", "most on", "Use ", "Keep "}) {
    CHECK_THAT(text, !ContainsSubstring(claim));
  }
}

TEST_CASE("the answer ends the console's report, and opens the others") {
  const Results results = sample_study();
  const std::string answer = "Use flash: 1.25x (1.25 to 1.25) the speed of native.";
  CHECK(console_text(results).ends_with("\n\n" + answer + "\n  sloppy is wrong: do not use it.\n"));
  CHECK(to_markdown(compose(results)).starts_with("## llm\n\n**" + answer + "**\n\n- sloppy is"));
  const std::string page = to_html(results);
  CHECK(page.find(answer) < page.find("<svg"));
  CHECK(page.find("<svg") < page.find("llm: speedup"));
  CHECK(page.find("llm: speedup") < page.find("<table"));
}

TEST_CASE("names in the answer stay text") {
  Results results{.study = "s",
                  .complete = true,
                  .cells = {timed_cell("w", "a", 2), timed_cell("w", "<b>**\x1b\n", 1)}};
  analyse(results);
  CHECK_THAT(console_text(results), ContainsSubstring("Use <b>**") && !ContainsSubstring("\x1b"));
  CHECK_THAT(to_markdown(compose(results)), ContainsSubstring(R"(**Use \<b\>\*\*)"));
  CHECK_THAT(to_html(results), ContainsSubstring("Use &lt;b&gt;") && !ContainsSubstring("<b>"));
}

TEST_CASE("the page hides details and repeated warnings, and never a failure") {
  Results results = sample_study();
  results.cells[0].warnings = {Warning("noisy: by 7%", "noisy"), "only once"};
  results.cells[1].warnings = {Warning("noisy: by 9%", "noisy")};
  results.errors = {"disk full"};
  const std::string page = to_html(results);
  const auto is_hidden = [&](std::string_view part) {
    REQUIRE(page.find(part) != std::string::npos);
    const std::string_view before = std::string_view(page).substr(0, page.find(part));
    return occurrences(before, "<details") > occurrences(before, "</details>");
  };
  for (const char* part : {"noisy: by 7%", "noisy: by 9%", "peak memory", "run_id"}) {
    CHECK(is_hidden(part));
  }
  for (const char* part : {"sloppy: wrong: it drops the mask", "only once", "disk full"}) {
    CHECK_FALSE(is_hidden(part));
  }
}

TEST_CASE("speedups from paired calls do not share a table with the times of whole runs") {
  const std::string text = console_words(sample_paired_calls());
  for (const char* part :
       {"from paired attention calls backend status speedup 95% interval verdict",
        "native ok baseline math ok 0.960x 0.950 to 0.970 slower",
        "as a share of a run of native backend prefill decode",
        "math -0.2% (-0.3 to -0.1) +4.4% (4.1 to 4.7)",
        "do not rank by these times backend runs median range tokens/s",
        "math 3 1.400 s 1.260 s to 1.680 s 35.71", "The means are of whole runs"}) {
    CHECK_THAT(text, ContainsSubstring(part));
  }
}

TEST_CASE("a comparison that whole runs overruled says so, and shows no parts") {
  Results results = sample_paired_calls();
  results.comparisons[0].pairing = Pairing::runs;
  results.comparisons[0].warnings = {
      Warning("whole runs rule out the paired estimate", "overruled")};
  const std::string text = console_words(results);
  CHECK_THAT(text, ContainsSubstring("verdict paired by") &&
                       ContainsSubstring("slower runs flash ok 1.000x 0.990 to 1.010 same calls") &&
                       ContainsSubstring("warning: math: whole runs rule out"));
  CHECK(occurrences(text, "math -0.2%") == 1);
}

TEST_CASE("layout and colour come from the data, and not from names") {
  Results results{.study = "kernels",
                  .complete = true,
                  .cells = {timed_cell("w", "faster", 1), timed_cell("w", "wrong", 2)}};
  analyse(results);
  CHECK_THAT(console_words(results), !ContainsSubstring("B speed / A"));
  CHECK_THAT(to_html(results), ContainsSubstring("<td>faster</td>") &&
                                   ContainsSubstring("<td>wrong</td>") &&
                                   ContainsSubstring(R"(<td class="bad">slower</td>)"));

  // A file from before the key "sweep" keeps the layout that its name gave it.
  Json stored = detail::to_json(results);
  CHECK_FALSE(results_from_json(stored, "f").sweep);
  stored.erase("sweep");
  CHECK_THAT(console_words(results_from_json(stored, "f")), ContainsSubstring("B speed / A"));
}

TEST_CASE("a sweep says which of its speedups come from paired calls") {
  Results results = sample_paired_calls();
  results.sweep = true;
  CHECK_THAT(console_words(results),
             ContainsSubstring("The times are of whole runs") &&
                 ContainsSubstring("single slower 96.0% 95.0 to 97.0% calls 1.500 s") &&
                 ContainsSubstring("single -0.2% (-0.3 to -0.1) +4.4%"));
}

TEST_CASE("results.csv ends each row with the pairing") {
  const std::vector<std::string> rows = split(to_csv(sample_paired_calls()), '\n');
  CHECK(rows[0].ends_with(",warnings,pairing"));
  CHECK(rows[1].ends_with(",,"));
  CHECK(rows[2].ends_with(",,calls"));
  CHECK(split(to_csv(sample_study()), '\n')[2].ends_with(",runs"));
}

TEST_CASE("what holds throughout a sweep is said once") {
  Results results = sample_sweep(2);
  for (CellResult& cell : results.cells) {
    cell.notes["layout"] = "bhsd";
  }
  for (const char* workload : {"case 0", "case 1"}) {
    results.cells.push_back(
        {.workload = workload, .backend = "c", .status = Status::skipped, .reason = "no GPU"});
  }
  CHECK_THAT(console_text(results),
             ContainsSubstring("c: skipped: no GPU\n  a, b: layout: bhsd\n") &&
                 !ContainsSubstring("B = c"));
}

TEST_CASE("a sweep does not pass off a comparison with another backend as one with the first") {
  Results results{.study = "kernels",
                  .complete = true,
                  .cells = {{.workload = "w", .backend = "a", .status = Status::skipped},
                            timed_cell("w", "b", 2),
                            timed_cell("w", "c", 1)},
                  .sweep = true};
  analyse(results);
  REQUIRE(results.comparisons.size() == 1);
  CHECK_THAT(console_words(results), !ContainsSubstring("faster"));
}

TEST_CASE("progress redraws one line on a terminal, and a log has no control codes") {
  const Results results = sample_study();
  const bool terminal = GENERATE(true, false);
  std::ostringstream tables;
  std::ostringstream progress;
  const auto reporter = console_reporter(tables, progress, terminal);
  reporter->progress({.results = results,
                      .phase = Phase::sample,
                      .workload = "single",
                      .workloads = 2,
                      .rounds = 3,
                      .time_left = Seconds(8)});
  CHECK(tables.str().empty());
  reporter->end(results);
  const std::string line = "[0/2] single: sampling, round 3, up to 8 s left";
  CHECK(progress.str() == (terminal ? "\r\033[K" + line + "\r\033[K" : line + "\n"));
}

TEST_CASE("10,000 cases leave a short log, and few writes of results.json", "[large]") {
  Results results = sample_sweep(10000);
  std::ostringstream log;
  replay_sweep(results, *console_reporter(log, log, false), [] {});
  CHECK(occurrences(log.str(), "\n") < 50);

  for (CellResult& cell : results.cells) {
    cell = {.workload = cell.workload, .backend = cell.backend};
  }
  results.comparisons.clear();
  const TemporaryFolder folder;
  const fs::path file = folder.path() / "results.json";
  int writes = 0;
  replay_sweep(results, *json_reporter(file), [&] { writes += fs::remove(file) ? 1 : 0; });
  CHECK(writes >= 5);
  CHECK(writes <= 20);
}

TEST_CASE("results.json is there from the start, and follows each cell of a small study") {
  const TemporaryFolder folder;
  const fs::path file = folder.path() / "results.json";
  Results results = sample_study();
  results.cells[0].status = Status::pending;
  const auto reporter = json_reporter(file);
  reporter->begin(results);
  CHECK(read_results(file) == results);
  results.cells[0].status = Status::ok;
  reporter->progress({.results = results,
                      .phase = Phase::finished,
                      .finished = std::span(results.cells).first(1)});
  CHECK(read_results(file) == results);
}

TEST_CASE("the reports of 10,000 cases are at most ten times those of 1,000", "[large]") {
  const TemporaryFolder folder;
  for (const int cases : {1000, 10000}) {
    report_results(sample_sweep(cases), folder_reporters(folder.path() / std::to_string(cases)));
  }
  for (const auto& small : fs::directory_iterator(folder.path() / "1000")) {
    CAPTURE(small.path());
    CHECK(fs::file_size(folder.path() / "10000" / small.path().filename()) <
          11 * small.file_size());
  }
  CHECK(occurrences(read_bytes(folder.path() / "10000/results.md"), "| case ") == 10000);
  CHECK(occurrences(read_bytes(folder.path() / "10000/results.csv"), "\n") == 20001);
}

TEST_CASE("a report that cannot be written does not stop the others") {
  const TemporaryFolder folder;
  fs::create_directory(folder.path() / "results.csv");
  CHECK_THROWS_WITH(report_results(sample_study(), folder_reporters(folder.path())),
                    ContainsSubstring("results.csv"));
  CHECK(fs::exists(folder.path() / "report.html"));
}

TEST_CASE("markdown_table aligns numbers and keeps cells as text") {
  CHECK(markdown_table({"Arguments", "s"}, {{"--a b_c", "12.5"}, {"|<i>_x\n"}}) ==
        "| Arguments     |    s |\n"
        "| ------------- | ---: |\n"
        "| --a b_c       | 12.5 |\n"
        "| \\|\\<i\\>\\_x\\\\n |      |\n");
}
