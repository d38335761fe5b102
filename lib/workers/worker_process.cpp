#include "workers/worker_process.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <csignal>

#include "core/hub.hpp"
#include "core/machine.hpp"
#include "core/strings.hpp"
#include "workers/protocol.hpp"

namespace torchlap::detail {

WorkerProcess::WorkerProcess(const WorkerOptions& options) : options_(options) {
  // This process's own executable is started from memory, whatever its file holds by now.
  if (const auto changed = options.code->changed_file({own_executable()})) {
    throw Error(fmt::format("{} has changed during the run, so no further worker is started",
                            changed->string()));
  }
  options_.log->secrets().add_arguments(options.command.arguments);
  for (const auto& [name, value] : options.command.environment) {
    options_.log->secrets().add(name, value);
  }
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    throw Error("cannot make a socket for a worker: " + last_system_error());
  }
  channel_.emplace(Descriptor(ends[0]));
  const Descriptor theirs(ends[1]);
  std::array<Pipe, 2> pipes;
  std::map<int, int> descriptors = {
      {STDOUT_FILENO, pipes[0].writer.get()},
      {STDERR_FILENO, pipes[1].writer.get()},
      {theirs.get(), theirs.get()},
      {heartbeat_memory_.descriptor(), heartbeat_memory_.descriptor()}};
  // Outside the terminal's process group, reading from it would stop the worker for good.
  const Descriptor nothing(::open("/dev/null", O_RDONLY | O_CLOEXEC));
  if (::isatty(STDIN_FILENO) != 0) {
    descriptors[STDIN_FILENO] = nothing.get();
  }

  Command command = options.command;
  command.environment[kChannelVariable] = std::to_string(theirs.get());
  command.environment[kHeartbeatVariable] = std::to_string(heartbeat_memory_.descriptor());
  process_.emplace(command, descriptors);
  for (std::size_t i = 0; i < pipes.size(); ++i) {
    outputs_[i] = std::move(pipes[i].reader);
    ::fcntl(outputs_[i].get(), F_SETFL, O_NONBLOCK);
  }
}

WorkerProcess::~WorkerProcess() {
  if (busy_) {
    process_->signal(SIGSTOP);
    packages_.look_at(process_->id());
  } else if (greeted_) {
    wait_for_exit();
  }
  pass_on_the_rest();
}

void WorkerProcess::wait_for_exit() {
  process_->signal(SIGCONT);
  channel_.reset();
  for (const Seconds deadline = monotonic_now() + Seconds(10); monotonic_now() < deadline;) {
    const bool ended = process_->ended();
    const bool printed = drain(STDOUT_FILENO);
    if (drain(STDERR_FILENO) || printed) {
      continue;
    }
    if (ended) {
      break;
    }
    ::usleep(2000);
  }
}

void WorkerProcess::pause() {
  process_->signal(SIGSTOP);
  paused_ = true;
}

bool WorkerProcess::drain(int stream) {
  Descriptor& pipe = outputs_.at(stream - 1);
  std::array<char, 65536> buffer{};
  const ssize_t count = pipe ? ::read(pipe.get(), buffer.data(), buffer.size()) : -1;
  if (count == 0) {
    pipe = Descriptor();
  }
  if (count <= 0) {
    return false;
  }
  unlogged_.at(stream - 1).append(buffer.data(), count);
  pass_on(stream, false);
  return true;
}

void WorkerProcess::pass_on(int stream, bool is_last) {
  constexpr std::size_t kTailBytes = 1500;
  std::string& unlogged = unlogged_.at(stream - 1);
  std::string bytes = options_.log->secrets().hide(unlogged);
  const std::size_t decided =
      bytes.size() - (is_last ? 0 : options_.log->secrets().undecided_bytes(bytes));
  unlogged = bytes.substr(decided);
  bytes.resize(decided);
  if (!bytes.empty()) {
    options_.log->write(stream, bytes);
  }
  if (stream == STDERR_FILENO) {
    error_tail_ += bytes;
    error_tail_.erase(0, error_tail_.size() - std::min(error_tail_.size(), kTailBytes));
  }
}

void WorkerProcess::pass_on_the_rest() {
  pass_on(STDOUT_FILENO, true);
  pass_on(STDERR_FILENO, true);
}

std::string WorkerProcess::stderr_tail() {
  for (int reads = 0; reads < 32 && (drain(STDOUT_FILENO) || drain(STDERR_FILENO)); ++reads) {
  }
  pass_on_the_rest();
  return trim(error_tail_).empty() ? "" : fmt::format("; its stderr ends: {}", trim(error_tail_));
}

Json WorkerProcess::await_message() {
  std::int64_t heartbeats = heartbeat_memory_.heartbeats();
  Seconds waited{0};
  for (Seconds before = monotonic_now();;) {
    if (std::optional<Json> message = channel_->next_message()) {
      return std::move(*message);
    }
    options_.while_waiting();
    std::array<pollfd, 3> sources{{{channel_->descriptor(), POLLIN, 0},
                                   {outputs_[0].get(), POLLIN, 0},
                                   {outputs_[1].get(), POLLIN, 0}}};
    ::poll(sources.data(), sources.size(), 200);
    if (sources[1].revents != 0) {
      drain(STDOUT_FILENO);
    }
    if (sources[2].revents != 0) {
      drain(STDERR_FILENO);
    }
    if (sources[0].revents != 0 ? !channel_->receive_some() : process_->ended()) {
      // The socket closes a moment before the status is there to be had.
      for (int tries = 0; tries < 1000 && !process_->ended(); ++tries) {
        ::usleep(2000);
      }
      process_->signal(SIGKILL);
      const std::string how = describe_wait_status(process_->wait());
      throw ProcessLost(Status::crashed,
                        fmt::format("the worker ended with {}{}", how, stderr_tail()), "",
                        is_outside_kill(process_->wait()));
    }
    const Seconds now = monotonic_now();
    waited = heartbeat_memory_.heartbeats() == heartbeats ? waited + (now - before) : Seconds(0);
    heartbeats = heartbeat_memory_.heartbeats();
    before = now;
    if (waited > options_.timeout) {
      packages_.look_at(process_->id());
      process_->signal(SIGKILL);
      throw ProcessLost(Status::timeout,
                        fmt::format("the worker was killed after {:g} s in one step (--timeout){}",
                                    options_.timeout.count(), stderr_tail()));
    }
  }
}

void WorkerProcess::greet() {
  const std::string program = options_.command.arguments.front();
  Json hello;
  try {
    hello = await_message();
  } catch (const ProcessLost& lost) {
    throw InputError(fmt::format(
        "{} did not start as a worker (is it built on torchlap::main?): {}", program, lost.what()));
  }
  const Json version = hello.is_object() ? hello.value("protocol", Json()) : Json();
  if (version != kProtocolVersion) {
    throw InputError(fmt::format(
        "{} speaks worker protocol {}, and this torchlap speaks {}; rebuild it with this torchlap",
        program, dump_json(version), kProtocolVersion));
  }
  greeted_ = true;
}

Json WorkerProcess::exchange(const Json& request,
                             const std::function<void(const std::string&)>& on_step) {
  busy_ = true;
  if (std::exchange(paused_, false)) {
    process_->signal(SIGCONT);
  }
  if (!greeted_) {
    greet();
  }
  heartbeat_memory_.heartbeat(0);
  channel_->send(request);  // a dead worker shows in the wait
  Json reply = await_message();
  for (; reply.contains("download"); reply = await_message()) {
    if (on_download_progress) {
      on_download_progress(reply["download"]);
    }
  }
  for (; on_step && reply.contains("step"); reply = await_message()) {
    on_step(reply["step"]);
  }
  if (reply.contains("code")) {
    const auto names = reply["code"].get<std::vector<std::string>>();
    options_.code->add({names.begin(), names.end()});
    packages_.look_at(process_->id());
    reply.erase("code");
  }
  busy_ = reply.contains("kind") && reply["kind"] == "lost";
  return reply;
}

}  // namespace torchlap::detail
