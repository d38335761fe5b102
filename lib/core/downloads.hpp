#pragma once

#include <functional>
#include <string>

namespace torchlap::detail {

/// While it lives, it is told how this thread's downloads advance, in place of any earlier one.
class DownloadListener {
 public:
  /// It is called whenever more has arrived, up to a few times a second.
  explicit DownloadListener(std::function<void(const std::string&)> on_progress);
  DownloadListener(const DownloadListener&) = delete;
  DownloadListener& operator=(const DownloadListener&) = delete;
  ~DownloadListener();

  static void notify(const std::string& progress);

 private:
  std::function<void(const std::string&)> on_progress_;
  DownloadListener* earlier_;
};

}  // namespace torchlap::detail
