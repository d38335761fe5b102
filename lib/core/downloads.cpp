#include "core/downloads.hpp"

#include <utility>

namespace torchlap::detail {
namespace {

thread_local DownloadListener* newest_listener = nullptr;

}  // namespace

DownloadListener::DownloadListener(std::function<void(const std::string&)> on_progress)
    : on_progress_(std::move(on_progress)), earlier_(std::exchange(newest_listener, this)) {}

DownloadListener::~DownloadListener() { newest_listener = earlier_; }

void DownloadListener::notify(const std::string& progress) {
  if (newest_listener != nullptr) {
    newest_listener->on_progress_(progress);
  }
}

}  // namespace torchlap::detail
