#include "workers/channel.hpp"

#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cerrno>

namespace torchlap::detail {

bool Channel::send(const Json& message) {
  const std::string line = dump_json(message) + "\n";
  for (std::string_view rest = line; !rest.empty();) {
    const ssize_t count = ::send(socket_.get(), rest.data(), rest.size(), MSG_NOSIGNAL);
    if (count >= 0) {
      rest.remove_prefix(count);
    } else if (errno != EINTR) {
      return false;
    }
  }
  return true;
}

bool Channel::receive_some() {
  std::array<char, 16384> buffer{};
  const ssize_t count = ::read(socket_.get(), buffer.data(), buffer.size());
  if (count > 0) {
    received_.append(buffer.data(), count);
  }
  if (received_.size() > kMaxFileBytes) {
    throw InputError("a worker message is larger than the limit of 1 GiB");
  }
  return count > 0 || (count < 0 && errno == EINTR);
}

std::optional<Json> Channel::next_message() {
  const std::size_t end = received_.find('\n', searched_);
  searched_ = end == std::string::npos ? received_.size() : 0;
  if (end == std::string::npos) {
    return std::nullopt;
  }
  const std::string line = received_.substr(0, end);
  received_.erase(0, end + 1);
  return std::optional<Json>(std::in_place, parse_json(line, "a worker message"));
}

Descriptor HeartbeatMemory::make_memory() {
  Descriptor memory(::memfd_create("torchlap-heartbeat", MFD_CLOEXEC));
  if (!memory || ::ftruncate(memory.get(), sizeof(State)) != 0) {
    throw Error("cannot make memory to share with a worker: " + last_system_error());
  }
  return memory;
}

HeartbeatMemory::HeartbeatMemory() : HeartbeatMemory(make_memory()) {}

HeartbeatMemory::HeartbeatMemory(Descriptor memory)
    : memory_(std::move(memory)),
      state_(static_cast<State*>(
          ::mmap(nullptr, sizeof(State), PROT_READ | PROT_WRITE, MAP_SHARED, memory_.get(), 0))) {
  if (state_ == MAP_FAILED) {
    throw Error("cannot share memory with a worker: " + last_system_error());
  }
}

HeartbeatMemory::~HeartbeatMemory() { ::munmap(state_, sizeof(State)); }

}  // namespace torchlap::detail
