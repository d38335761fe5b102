#include <fmt/format.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <iostream>

#include "core/machine.hpp"
#include "core/strings.hpp"
#include "core/unicode.hpp"
#include "report/compose.hpp"
#include "torchlap/report/reporters.hpp"

namespace torchlap {
namespace {

constexpr Seconds kRedrawEvery{0.1};
constexpr Seconds kLogEvery{30};
/// However large the study: so many lines on workloads done, and so many on notices and failures.
constexpr std::int64_t kMaxLogLines = 20;

std::string time_left_text(Seconds left) {
  const double seconds = std::ceil(left.count());
  return seconds < 120    ? fmt::format("{:.0f} s", seconds)
         : seconds < 7200 ? fmt::format("{:.0f} min", seconds / 60)
                          : fmt::format("{:.1f} h", seconds / 3600);
}

std::string progress_text(const Progress& progress) {
  if (progress.phase == Phase::load) {
    return "loading";
  }
  constexpr std::array kDoing{"loading", "checking", "warming up", "sampling", "probing", "done"};
  std::string text = fmt::format("[{}/{}] {}: {}", progress.workloads_done, progress.workloads,
                                 shorten(printable(progress.workload), 30),
                                 kDoing.at(static_cast<std::size_t>(progress.phase)));
  if (!progress.backend.empty()) {
    text += fmt::format(" {}", shorten(printable(progress.backend), 20));
  }
  if (progress.phase == Phase::sample && progress.rounds > 0) {
    text += fmt::format(", round {}", progress.rounds);
  }
  if (progress.time_left && progress.time_left->count() > 0) {
    text += fmt::format(", up to {} left", time_left_text(*progress.time_left));
  }
  return text;
}

/// A line that wraps cannot be drawn over.
std::size_t terminal_width() {
  winsize size{};
  return ::ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 4 ? size.ws_col - 1 : 79;
}

class ConsoleReporter final : public Reporter {
 public:
  ConsoleReporter(std::ostream& tables, std::ostream& progress, bool terminal)
      : tables_(tables), progress_(progress), terminal_(terminal) {}
  ConsoleReporter(const ConsoleReporter&) = delete;
  ConsoleReporter& operator=(const ConsoleReporter&) = delete;
  ~ConsoleReporter() override { clear_line(); }

  void progress(const Progress& progress) override {
    announce(progress);
    const Seconds now = detail::monotonic_now();
    if (terminal_) {
      const bool moved_on = progress.phase != phase_ && progress.workloads <= kMaxLogLines;
      if (!line_shown_ || moved_on || now - shown_at_ >= kRedrawEvery) {
        progress_ << "\r\033[K" << shorten(progress_text(progress), terminal_width()) << std::flush;
        line_shown_ = true;
        shown_at_ = now;
      }
    } else if (const std::int64_t step = progress.workloads_done * kMaxLogLines /
                                         std::max<std::int64_t>(progress.workloads, 1);
               step > step_ || now - shown_at_ >= kLogEvery) {
      print_line(progress_text(progress));
      step_ = step;
      shown_at_ = now;
    }
    phase_ = progress.phase;
  }

  void end(const Results& results) override {
    clear_line();
    step_ = -1;
    notices_ = failures_ = 0;
    tables_ << detail::to_text(detail::compose(results)) << std::flush;
  }

 private:
  /// What should not wait for the tables.
  void announce(const Progress& progress) {
    if (!progress.notice.empty() && notices_++ < kMaxLogLines) {
      print_line(printable(progress.notice));
    }
    for (const CellResult& cell : progress.finished) {
      if (!detail::is_timed(cell) && cell.status != Status::skipped &&
          cell.status != Status::pending && failures_++ < kMaxLogLines) {
        print_line(fmt::format("{} on {}: {}: {}", printable(cell.backend),
                               shorten(printable(cell.workload), 60), to_string(cell.status),
                               shorten(printable(detail::first_line(cell.reason)), 200)));
      }
    }
  }

  void print_line(const std::string& line) {
    clear_line();
    progress_ << line << '\n' << std::flush;
  }

  void clear_line() {
    if (std::exchange(line_shown_, false)) {
      progress_ << "\r\033[K" << std::flush;
    }
  }

  std::ostream& tables_;
  std::ostream& progress_;
  bool terminal_;
  bool line_shown_ = false;
  Phase phase_ = Phase::load;
  Seconds shown_at_{};
  std::int64_t step_ = -1;
  std::int64_t notices_ = 0;
  std::int64_t failures_ = 0;
};

}  // namespace

std::shared_ptr<Reporter> console_reporter() {
  return console_reporter(
      std::cout, std::cerr,
      ::isatty(STDERR_FILENO) == 1 && detail::environment_variable("TERM") != "dumb");
}

std::shared_ptr<Reporter> console_reporter(std::ostream& tables, std::ostream& progress,
                                           bool terminal) {
  return std::make_shared<ConsoleReporter>(tables, progress, terminal);
}

}  // namespace torchlap
