#include "core/machine.hpp"

#include <fmt/format.h>
#include <sys/resource.h>
#include <sys/utsname.h>

#include <algorithm>
#include <ctime>
#include <fstream>
#include <limits>
#include <optional>
#include <thread>

#include "core/process.hpp"
#include "core/secrets.hpp"
#include "core/strings.hpp"
#include "torchlap/version.hpp"

namespace torchlap::detail {
namespace {

/// What follows `key` on the first line of a kernel file that starts with it.
std::string system_field(const char* path, std::string_view key) {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with(key)) {
      line.erase(0, line.find_first_not_of(": \t", key.size()));
      return line;
    }
  }
  return "";
}

std::optional<std::int64_t> system_number(const char* path, std::string_view key) {
  const std::vector<std::string> fields = words(system_field(path, key));
  return fields.empty() ? std::nullopt : parse_integer(fields[0]);
}

std::string own_command_line() {
  std::vector<std::string> arguments = own_arguments();
  Secrets secrets;
  secrets.add_arguments(arguments);
  for (std::string& argument : arguments) {
    argument = secrets.hide(argument);
    if (argument.empty() || argument.find_first_of(" \t\n'\"\\$&|;<>()*?#`") != std::string::npos) {
      argument = fmt::format("'{}'", join(split(argument, '\''), "'\\''"));
    }
  }
  return secrets.hide(join(arguments, " "));
}

}  // namespace

std::vector<std::string> own_arguments() {
  std::ifstream file("/proc/self/cmdline");
  std::vector<std::string> arguments;
  for (std::string argument; std::getline(file, argument, '\0');) {
    arguments.push_back(argument);
  }
  return arguments;
}

ProcessUse process_use() {
  rusage use{};
  ::getrusage(RUSAGE_SELF, &use);
  return {std::chrono::seconds(use.ru_utime.tv_sec + use.ru_stime.tv_sec) +
              std::chrono::microseconds(use.ru_utime.tv_usec + use.ru_stime.tv_usec),
          use.ru_nvcsw};
}

std::string cpu_name() {
  const std::string name = system_field("/proc/cpuinfo", "model name");
  return name.empty() ? "CPU" : name;
}

std::int64_t available_host_bytes() {
  const auto kilobytes = system_number("/proc/meminfo", "MemAvailable");
  std::int64_t bytes = kilobytes ? *kilobytes * 1024 : std::numeric_limits<std::int64_t>::max();
  if (const auto limit = system_number("/sys/fs/cgroup/memory.max", "")) {
    bytes =
        std::min(bytes, *limit - system_number("/sys/fs/cgroup/memory.stat", "anon ").value_or(0));
  }
  return bytes;
}

Params describe_checkout() {
  const std::optional<fs::path> git = find_program("git");
  const Finished asked = git ? run_to_end({*git, {"git", "rev-parse", "HEAD"}}) : Finished{};
  const std::vector<std::string> said = words(asked.output);  // any warning comes first
  return asked.succeeded && !said.empty() ? Params{{"commit", said.back()}} : Params();
}

Params describe_machine() {
  utsname system{};
  ::uname(&system);
  return {{"torchlap", version()},
          {"compiler", TORCHLAP_COMPILER},
          {"system", fmt::format("{} {} {}", system.sysname, system.release, system.machine)},
          {"cpu", cpu_name()},
          {"cpu_cores", std::int64_t{std::thread::hardware_concurrency()}},
          {"timestamp", std::int64_t{std::time(nullptr)}},
          {"command", own_command_line()}};
}

}  // namespace torchlap::detail
