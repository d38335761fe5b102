#include "torchlap/cli/command.hpp"

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <iostream>

#include "cli/flags/parse.hpp"
#include "core/hub.hpp"
#include "core/machine.hpp"
#include "core/process.hpp"
#include "core/secrets.hpp"
#include "core/strings.hpp"
#include "core/unicode.hpp"
#include "torchlap/core/error.hpp"
#include "workers/interrupt.hpp"

namespace torchlap {
namespace {

/// Only an indented line continues a message. Any other line break came in with a name.
std::string printable_message(std::string_view message) {
  // libtorch appends a stack trace to its messages.
  const std::vector<std::string> lines =
      detail::split(detail::trim(message.substr(0, message.find("\nException raised from"))), '\n');
  std::string text = printable(lines.front());
  for (std::size_t i = 1; i < lines.size(); ++i) {
    text += lines[i].starts_with("  ") ? "\n" : "\\n";
    text += printable(lines[i]);
  }
  return text;
}

bool lost_standard_output() {
  std::cout.flush();
  return std::fflush(stdout) != 0 || std::ferror(stdout) != 0 || std::cout.bad();
}

}  // namespace

int run_command(const std::vector<std::string>& arguments, const Usage& usage,
                const std::function<int()>& body) {
  // A write to a closed pipe or past the limit on a file's size must fail, and not kill. Ignoring
  // the signals would do that too, but programs that we start would inherit it.
  const detail::SignalHandler survive({SIGPIPE, SIGXFSZ}, [](int /*number*/) {}, SA_RESTART);
  detail::Secrets secrets = detail::Secrets::of_this_process();
  secrets.add_arguments(arguments);
  const auto complain = [&](std::string_view message) {
    std::cerr << printable(detail::command_name(arguments, usage)) << ": "
              << printable_message(secrets.hide(message)) << '\n';
  };
  detail::on_download_progress = [secrets, next = Seconds(0)](const std::string& line) mutable {
    if (const Seconds now = detail::monotonic_now(); now >= next) {
      std::cerr << printable(secrets.hide(line)) << '\n';
      next = now + Seconds(5);
    }
  };
  int status = 0;
  try {
    if (const std::optional<std::string> help = detail::parse_flags(arguments, usage)) {
      std::cout << *help;
    } else {
      status = body();
    }
  } catch (const Stopped& stopped) {
    complain(stopped.what());
    status = detail::InterruptWatch::exit_status();
  } catch (const InputError& error) {
    complain(error.what());
    status = 2;
  } catch (const std::exception& error) {
    complain(error.what());
    status = 1;
  }
  if (lost_standard_output()) {
    complain("cannot write to standard output: it is closed, or its disk is full");
    status = std::max(status, 1);
  }
  return status;
}

}  // namespace torchlap
