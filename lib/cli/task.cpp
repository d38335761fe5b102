#include "cli/task.hpp"

#include "workers/protocol.hpp"
#include "workers/worker_process.hpp"
#include "workers/worker_side.hpp"

namespace torchlap {

TaskEnd run_in_worker(const std::vector<std::string>& arguments, Seconds step_timeout,
                      const Task& task, const BeginStep& on_step) {
  using detail::Json;
  if (detail::is_worker()) {
    detail::WorkerSide worker;
    worker.serve([&](const Json& request) {
      return detail::reply_or_error([&] {
        const auto begin_step = [&](const std::string& step) { worker.send({{"step", step}}); };
        return Json{{"exit_status", task(begin_step, request.at("is_shown"))}};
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
    const Json request{{"op", "task"}, {"is_shown", !on_step}};
    const Json reply =
        worker.exchange(request, [&, usual = options.timeout](const std::string& step) {
          end.step = step.empty() ? end.step : step;
          if (on_step) {
            on_step(step);
          }
          options.timeout = step.empty() ? usual : step_timeout;
        });
    detail::throw_if_error(reply);
    end.exit_status = reply.at("exit_status");
  } catch (const detail::ProcessLost& lost) {
    end = {lost.status, 1, end.step, lost.what()};
  }
  return end;
}

}  // namespace torchlap
