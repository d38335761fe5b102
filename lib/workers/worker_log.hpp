#pragma once

#include <cstddef>
#include <string_view>

#include "core/files.hpp"
#include "core/secrets.hpp"

namespace torchlap::detail {

/// Where the output of a run's workers goes. A full disk or a flood loses output, and nothing else.
class WorkerLog {
 public:
  /// With no file, output is dropped.
  WorkerLog(fs::path file, bool show, bool append)
      : file_(std::move(file)), show_(show), append_(append) {}

  /// `stream` is the descriptor that the worker wrote to.
  void write(int stream, std::string_view bytes);
  /// What must be taken out of the output before it is given to `write`.
  Secrets& secrets() { return secrets_; }
  /// From now on, output passes through to this process's own.
  void show() { show_ = true; }
  /// Removes an earlier run's log, unless this one has replaced it or appends to it.
  void remove_earlier() const;

 private:
  fs::path file_;
  bool show_;
  bool append_;
  Secrets secrets_ = Secrets::of_this_process();
  Descriptor open_;
  std::size_t written_ = 0;
};

}  // namespace torchlap::detail
