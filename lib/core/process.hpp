#pragma once

#include <sys/types.h>

#include <csignal>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/files.hpp"

namespace torchlap::detail {

struct Command {
  std::filesystem::path program;
  /// With the program's own name first.
  std::vector<std::string> arguments;
  /// Added to this process's environment.
  std::map<std::string, std::string> environment;
};

/// A fresh executable in a process group of its own. It dies with this object, and with the thread
/// that started it, however that ends.
class Process {
 public:
  /// `descriptors` maps a number in the child to an open descriptor here. Throws InputError if the
  /// program cannot be started.
  Process(const Command& command, const std::map<int, int>& descriptors);
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process();

  pid_t id() const { return pid_; }
  void signal(int number) const;
  /// Whether it has ended, without waiting.
  bool ended() const;
  /// Waits for the end, and returns the status as `waitpid` gives it.
  int wait();

 private:
  pid_t pid_ = -1;
  std::optional<int> status_;
};

/// Handles some signals while it lives, and then puts their earlier handlers back.
class SignalHandler {
 public:
  /// `flags` are those of `sigaction`.
  SignalHandler(std::initializer_list<int> signals, void (*handle)(int), int flags);
  SignalHandler(const SignalHandler&) = delete;
  SignalHandler& operator=(const SignalHandler&) = delete;
  ~SignalHandler();

 private:
  std::map<int, struct sigaction> earlier_;
};

struct Pipe {
  Pipe();
  Descriptor reader;
  Descriptor writer;
};

/// "signal 11 (Segmentation fault)" or "exit status 3".
std::string describe_wait_status(int status);
/// Whether the process ended by a signal that it does not bring on itself.
bool is_outside_kill(int status);

/// The path of a program, found as a shell finds it.
std::optional<std::filesystem::path> find_program(const std::string& name);

struct Finished {
  bool succeeded;
  /// Standard output and standard error together.
  std::string output;
};
/// `on_output` is given each piece of the output as it comes.
Finished run_to_end(const Command& command,
                    const std::function<void(const std::string&)>& on_output = {});

}  // namespace torchlap::detail
