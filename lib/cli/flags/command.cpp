#include "torchlap/cli/command.hpp"

#include <iostream>

#include "cli/flags/parse.hpp"
#include "core/downloads.hpp"
#include "core/machine.hpp"
#include "core/strings.hpp"
#include "core/unicode.hpp"
#include "torchlap/core/error.hpp"

namespace torchlap {

int run_command(const std::vector<std::string>& arguments, const Usage& usage,
                const std::function<int()>& body) {
  const auto complain = [&](const std::exception& error) {
    // libtorch appends a stack trace to its messages.
    const std::string_view message = error.what();
    std::cerr << detail::command_name(arguments, usage) << ": ";
    for (const std::string& line : detail::split(
             detail::trim(message.substr(0, message.find("\nException raised from"))), '\n')) {
      std::cerr << printable(line) << '\n';
    }
  };
  std::optional<Seconds> last_shown;
  const detail::DownloadListener downloads([&](const std::string& progress) {
    if (const Seconds now = detail::monotonic_now();
        !last_shown || now - *last_shown >= Seconds(5)) {
      std::cerr << printable(progress) << '\n';
      last_shown = now;
    }
  });
  try {
    if (const std::optional<std::string> help = detail::parse_flags(arguments, usage)) {
      std::cout << *help;
      return 0;
    }
    return body();
  } catch (const InputError& error) {
    complain(error);
    return 2;
  } catch (const std::exception& error) {
    complain(error);
    return 1;
  }
}

}  // namespace torchlap
