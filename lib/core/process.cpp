#include "core/process.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstring>

#include "core/strings.hpp"
#include "torchlap/core/error.hpp"

namespace torchlap::detail {
namespace {

std::vector<char*> c_strings(std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (std::string& text : strings) {
    pointers.push_back(text.data());
  }
  pointers.push_back(nullptr);
  return pointers;
}

std::vector<std::string> environment_with(const std::map<std::string, std::string>& added) {
  std::vector<std::string> entries;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    if (!added.contains(std::string(*entry, std::strcspn(*entry, "=")))) {
      entries.emplace_back(*entry);
    }
  }
  for (const auto& [name, value] : added) {
    entries.push_back(fmt::format("{}={}", name, value));
  }
  return entries;
}

}  // namespace

SignalHandler::SignalHandler(std::initializer_list<int> signals, void (*handle)(int), int flags) {
  struct sigaction action{};
  action.sa_handler = handle;
  action.sa_flags = flags;
  for (const int number : signals) {
    ::sigaction(number, &action, &earlier_[number]);
  }
}

SignalHandler::~SignalHandler() {
  for (const auto& [number, action] : earlier_) {
    ::sigaction(number, &action, nullptr);
  }
}

Pipe::Pipe() {
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) {
    throw Error("cannot make a pipe: " + last_system_error());
  }
  reader = Descriptor(ends[0]);
  writer = Descriptor(ends[1]);
}

Process::Process(const Command& command, const std::map<int, int>& descriptors) {
  std::vector<std::string> arguments = command.arguments;
  std::vector<std::string> environment = environment_with(command.environment);
  const std::vector<char*> argv = c_strings(arguments);
  const std::vector<char*> envp = c_strings(environment);
  Pipe failure;
  const pid_t parent = ::getpid();

  pid_ = ::fork();
  if (pid_ < 0) {
    throw Error("cannot start a process: " + last_system_error());
  }
  if (pid_ == 0) {
    // Only async-signal-safe calls until exec. posix_spawn cannot ask for the parent-death signal.
    ::setpgid(0, 0);
    ::prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (::getppid() != parent) {
      ::_exit(127);
    }
    for (const auto& [target, source] : descriptors) {
      ::dup2(source, target);
      ::fcntl(target, F_SETFD, 0);
    }
    ::execve(command.program.c_str(), argv.data(), envp.data());
    const int cause = errno;
    [[maybe_unused]] const auto written = ::write(failure.writer.get(), &cause, sizeof cause);
    ::_exit(127);
  }
  failure.writer = Descriptor();
  int cause = 0;
  if (::read(failure.reader.get(), &cause, sizeof cause) > 0) {
    wait();
    throw InputError(
        fmt::format("cannot run {}: {}", command.program.string(), std::strerror(cause)));
  }
}

Process::~Process() {
  signal(SIGKILL);
  wait();
}

void Process::signal(int number) const {
  if (!status_) {
    ::kill(-pid_, number);
  }
}

bool Process::ended() const {
  // WNOWAIT keeps the group's id reserved, so that a later signal still reaches what it started.
  siginfo_t info{};
  return status_ || ::waitid(P_PID, pid_, &info, WEXITED | WNOHANG | WNOWAIT) != 0 ||
         info.si_pid != 0;
}

int Process::wait() {
  if (!status_) {
    int status = 0;
    while (::waitpid(pid_, &status, 0) < 0 && errno == EINTR) {
    }
    status_ = status;
  }
  return *status_;
}

std::string describe_wait_status(int status) {
  if (!WIFSIGNALED(status)) {
    return fmt::format("exit status {}", WEXITSTATUS(status));
  }
  const int number = WTERMSIG(status);
  static const std::map<int, std::string_view> names = {
      {SIGSEGV, "SIGSEGV"}, {SIGABRT, "SIGABRT"}, {SIGBUS, "SIGBUS"},  {SIGFPE, "SIGFPE"},
      {SIGILL, "SIGILL"},   {SIGKILL, "SIGKILL"}, {SIGTERM, "SIGTERM"}};
  const auto name = names.find(number);
  return fmt::format("signal {} ({}{})", number,
                     name == names.end() ? "" : fmt::format("{}, ", name->second),
                     ::strsignal(number));
}

bool is_outside_kill(int status) {
  return WIFSIGNALED(status) &&
         std::ranges::count(std::array{SIGKILL, SIGTERM, SIGINT, SIGHUP}, WTERMSIG(status)) > 0;
}

std::optional<std::filesystem::path> find_program(const std::string& name) {
  const bool has_folder = name.find('/') != std::string::npos;
  for (const std::string& folder : split(has_folder ? "" : environment_variable("PATH"), ':')) {
    fs::path path = fs::path(folder) / name;
    if (::access(path.c_str(), X_OK) == 0 && !fs::is_directory(path)) {
      return path;
    }
  }
  return std::nullopt;
}

Finished run_to_end(const Command& command,
                    const std::function<void(const std::string&)>& on_output) {
  Pipe output;
  Process process(command,
                  {{STDOUT_FILENO, output.writer.get()}, {STDERR_FILENO, output.writer.get()}});
  output.writer = Descriptor();
  std::string text;
  std::array<char, 4096> buffer{};
  for (ssize_t count = 0;
       (count = ::read(output.reader.get(), buffer.data(), buffer.size())) != 0;) {
    if (count > 0) {
      text.append(buffer.data(), count);
      if (on_output) {
        on_output({buffer.data(), static_cast<std::size_t>(count)});
      }
    } else if (errno != EINTR) {
      break;
    }
  }
  return {process.wait() == 0, std::move(text)};
}

}  // namespace torchlap::detail
