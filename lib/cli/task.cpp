#include "cli/task.hpp"

#include "workers/protocol.hpp"
#include "workers/worker_process.hpp"
#include "workers/worker_side.hpp"

namespace torchlap {

TaskEnd run_in_worker(const std::vector<std::string>& arguments, Seconds step_timeout,
                      const std::function<int(const BeginStep&)>& task, const BeginStep& on_step) {
  using detail::Json;
  if (detail::is_worker()) {
    detail::WorkerSide worker;
    worker.serve([&](const Json& /*request*/) {
      return detail::reply_or_error([&] {
        return Json{
            {"exit_status", task([&](const std::string& step) { worker.send({{"step", step}}); })}};
      });
    });
    return {};
  }

  // Until the first step the default timeout holds, since loading libraries is no step.
  detail::WorkerOptions options{.command = {"/proc/self/exe", arguments},
                                .log = std::make_shared<detail::WorkerLog>("", !on_step, false)};
  detail::WorkerProcess worker(options);
  TaskEnd end;
  try {
    const Json reply = worker.exchange({{"op", "task"}}, [&](const std::string& step) {
      end.step = step;
      if (on_step) {
        on_step(step);
      }
      options.timeout = step_timeout;
    });
    detail::throw_if_error(reply);
    end.exit_status = reply.at("exit_status");
  } catch (const detail::ProcessLost& lost) {
    end = {lost.status, 1, end.step, lost.what()};
  }
  return end;
}

}  // namespace torchlap
