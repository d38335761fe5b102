#include "workers/worker_log.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <iostream>
#include "report/own_files.hpp"

namespace torchlap::detail {

void WorkerLog::write(int stream, std::string_view bytes) {
  constexpr std::size_t kMaxLogBytes = std::size_t{16} << 20U;
  if (show_ && !write_all(stream, bytes) && stream == STDOUT_FILENO) {
    std::cout.setstate(std::ios::badbit);  // where the command looks for lost output
  }
  if (file_.empty() || written_ > kMaxLogBytes) {
    return;
  }
  if (!open_) {
    std::error_code ignored;
    fs::create_directories(file_.parent_path(), ignored);
    open_ = Descriptor(::open(
        file_.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC | (append_ ? O_APPEND : O_TRUNC), 0666));
    write_all(open_.get(), kLogMark);
  }
  write_all(open_.get(), bytes);
  written_ += bytes.size();
  if (written_ > kMaxLogBytes) {
    write_all(open_.get(), "\n[torchlap: the log is cut at 16 MiB]\n");
  }
}

void WorkerLog::remove_earlier() const {
  if (!open_ && !append_) {
    remove_own_file(file_);
  }
}

}  // namespace torchlap::detail
